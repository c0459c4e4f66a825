"""What people call the columns of a dataset. Names are as `column_key` writes them, and an earlier one is preferred."""

MESSAGES = ("messages", "conversations")
QUESTION = ("question", "problem", "query", "instruction", "prompt", "input")
# Every one of these that a source has is joined to its question.
BEFORE_QUESTION = (
    *("instruction", "context", "background", "passage", "paragraph", "article", "story", "scenario"),
    *("premise", "premises", "body"),
)
AFTER_QUESTION = ("input", "starter_code")
CHOICES = ("choices", "options", "answer_choices")
# With a letter or a number, each of these names one choice: `option_a`, `opa`, `choice1`.
ONE_CHOICE = ("option", "opt", "op", "choice", "alternative", "ending")
# These do so only with a letter, as `answerA` does. `answer_1` may be one annotator's answer.
ONE_LETTERED_CHOICE = ("", "answer", "ans")
REASONING = ("steps", "reasoning", "rationale", "cot", "chain_of_thought", "thinking", "explanation")
REPLY = ("solution", "response", "full_response", "output", "completion", "extra_info.answer")
ANSWER = (
    *("final_answer", "answer", "target", "ground_truth", "reward_model.ground_truth", "correct_answer"),
    *("gold_answer", "expected_answer", "gt_answer", "answer_key", "answerkey"),
)
# The solution of a question's author, in a set whose steps may be a model's.
REFERENCE = ("solution", "ground_truth_solution", "reference_solution")

# A column whose name ends in one of these words is no part of a question, whatever it holds.
RECORD_KEEPING = frozenset(
    {"id", "uid", "uuid", "idx", "index", "unnamed", "url", "link", "license", "timestamp", "created", "at"}
    | {"comments", "remarks", "meta", "metadata", "extra_info"}
)
# One whose name ends in one of these describes the row, unless each row has sentences of its own in it.
LABELS = frozenset(
    {"source", "src", "dataset", "split", "path", "file", "type", "kind", "category", "subject", "topic", "field"}
    | {"subfield", "domain", "tag", "tags", "language", "level", "grade", "difficulty", "author", "annotator", "model"}
    | {"system", "system_prompt", "task", "comment"}
)
# A column whose name has one of these words holds someone's working or answer.
WORKING = frozenset(
    {"answer", "answers", "solution", "solutions", "response", "responses", "output", "outputs", "completion", "steps"}
    | {"reasoning", "rationale", "thinking", "thought", "cot", "explanation", "proof", "attempt", "trace", "equation"}
    | {"generation", "generations", "generated", "prediction", "pred", "formula", "truth", "messages", "conversations"}
    | {"chunks", "distractor", "test_cases"}
)
# A question that comes with one of these cannot be answered from its words alone.
ATTACHED = frozenset({"image", "images", "picture", "figure", "diagram", "audio", "video", "table"})
