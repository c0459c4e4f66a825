import json
import shlex
from collections import namedtuple

import pandas as pd
import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st

from hf_cot import HfCotError, format_cot
from hf_cot.data.folder import read_dataset
from hf_cot.tasks.math.values import same_value
from hf_cot.tasks.text.builder import ChainsSettings, build_chains
from hf_cot.tasks.text.rows import steps_and_answer
from tests.support import cli, read, refusal, texts_of, train

CITIES = ["Paris", "NA", "São Paulo", "Oslo"]
ROWS = [
    {
        "question": f"Where is, say, {n}?",
        "steps": [f"Look up {n}.", 'Read "it".'],
        "answer": CITIES[n % 4],
        "level": n % 3,
    }
    for n in range(30)
]
Parts = namedtuple("Parts", ["question", "steps", "answer", "problem"])
CHAIN = ("Why?", ["One.", "Two."], "Paris", None)


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def chat(*texts):
    roles = ["system", "user", "assistant"][-len(texts) :]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]}


def parts(row, **wanted):
    texts = texts_of(row, **wanted)
    steps, answer = steps_and_answer(texts)
    return Parts(texts.question, steps, answer, texts.unfit[0] if texts.unfit else None if answer else "no answer")


def triples(table):
    return [(row["question"], row["steps"], row["answer"]) for row in table.to_pylist()]


@pytest.mark.parametrize(
    "row",
    [
        {"Question": "Why?", "Reasoning": "One.\r\n\r\nTwo.", "Final Answer": "Paris"},
        {"question": "Why?", "answer": "One.\nTwo.\n#### Paris"},
        {"question": "Why?", "rationale": "One.\nTwo. So the answer is paris.", "answer": "Paris"},
        {"instruction": "Why?", "input": "", "output": "One.\nTwo.\nThe answer is Paris."},
        {"prompt": "Why?", "completion": "<think>\nOne.\nTwo.\n</think>\n\nParis"},
        {"prompt": "Why?", "completion": "One.</think>Two.<answer>Paris</answer>"},
        chat("Why?", "<think>One.</think>Two.\nThe answer is \\boxed{Paris}."),
        {"messages": json.dumps(chat("Why?", "One.\nTwo.\nAnswer: Paris")["messages"])},
        {
            "conversations": [
                {"from": "human", "value": "Why?"},
                {"from": "gpt", "value": "Paris", "thinking": "One.\nTwo."},
            ]
        },
        format_cot({"task": "text", "style": "chat", "question": "Why?", "steps": ["One.", "Two."], "answer": "Paris"}),
        {"instruction": "### Instruction:\nWhy?\n\n### Response: Think.", "output": "One.\nTwo.\n#### Paris"},
        {"question": "Why?", "steps": "['One.'\n \"Two.\"]", "answer": "Paris"},
        {
            "messages": [
                {"role": "user", "content": "Why?"},
                {"role": "assistant", "reasoning": "One.", "content": "Two.\nAnswer: Paris"},
            ]
        },
    ],
    ids=range(13),
)
def test_each_layout_gives_the_same_chain(row):
    assert parts(row) == CHAIN


def test_nothing_in_a_row_is_lost():
    assert parts(chat("Be brief.", "Why?", "Answer: 1")).question == "Be brief.\n\nWhy?"
    assert parts({"question": "q", "steps": "The answer is a sum.", "answer": 4.0})[1:3] == (
        ["The answer is a sum."],
        "4",
    )
    for choices in (
        ["x", "y"],
        {"label": ["A", "B"], "text": ["x", "y"]},
        "['(A) x', '(B) y']",
        "['x' 'y']",
        {"A": "x", "B": "y"},
    ):
        assert parts({"question": "q", "choices": choices, "answer": "B"}).question == "q\n(A) x\n(B) y"


TEXTS = st.lists(st.sampled_from(["<think>", "</think>", "Answer: ", "a", "\n", "[", "]", '"', "{"])).map("".join)
KEYS = st.sampled_from(["role", "content", "text", "label", "thinking"])
VALUES = st.recursive(
    st.none() | st.floats() | TEXTS | st.just("user"),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


@given(
    st.fixed_dictionaries(
        {"answer": VALUES}, optional=dict.fromkeys(["question", "messages", "steps", "choices"], VALUES)
    )
)
def test_any_row_gives_a_chain_a_reason_or_a_message(row):
    try:
        found = parts(row)
    except HfCotError:
        return
    assert found.problem or (found.question and found.answer and "\n" not in "".join([*found.steps, found.answer]))


def test_every_file_format_gives_the_same_dataset(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "b.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_parquet(tmp_path / "c.parquet")
    frame.to_json(tmp_path / "d.json", orient="records")
    for path in tmp_path.iterdir():
        data = build_chains(ChainsSettings(str(path), (str(path),), holdout=("level=2",)))
        assert triples(data.splits["train"]) == [tuple(row.values())[:3] for row in ROWS if row["level"] != 2]
        assert data.sizes == {"train": 20, "test": 20, "test_ood": 20}
        assert data.counts["test_questions_also_in_train"] == 20


def test_a_drawn_test_split_shares_no_question_with_training(tmp_path):
    source = write(tmp_path / "rows.jsonl", ROWS + [row | {"question": row["question"].upper()} for row in ROWS])
    tests = []
    for seed in (0, 1):
        data = build_chains(ChainsSettings(source, test_fraction=0.2, seed=seed))
        trained, tested = ({text.lower() for text in table["question"].to_pylist()} for table in data.splits.values())
        assert (len(trained), len(tested), trained & tested) == (24, 6, set())
        tests.append(tested)
    assert tests[0] != tests[1]


@pytest.mark.parametrize(
    ("answers", "task", "matcher"),
    [
        (["1,200", "\\frac{1}{2}", "-3"], "math", None),
        (["(a)", "B", "C. Rome"], "text", "choice"),
        (["007", "2020-01-05", "10:30", "B12"], "text", "normalised"),
    ],
)
def test_the_answers_choose_the_task(tmp_path, answers, task, matcher):
    source = write(
        tmp_path / "rows.jsonl", [row | {"answer": answer} for row, answer in zip(ROWS, answers, strict=False)]
    )
    row = build_chains(ChainsSettings(source)).splits["train"].to_pylist()[0]
    assert (row["task"], row.get("matcher")) == (task, matcher)


def test_rows_with_no_answer_are_counted_and_shown(tmp_path):
    good = [chat(f"{n}?", "One.\nThe answer is Rome.") for n in range(4)]
    bad = [chat("5?", "No idea."), chat("6?", "<think>The answer is 3"), {"messages": good[0]["messages"] * 2}]
    outcome = cli(
        "data", "chains", "--train", write(tmp_path / "rows.jsonl", good + bad), "--out", tmp_path / "out", "--json"
    )
    result = json.loads(outcome.out)
    assert (result["counts"]["rows_left_out"], sum(result["splits"].values())) == (3, 4)
    assert [row["place"][-6:] for row in result["left_out"]] == ["line 5", "line 6", "line 7"]
    assert "rows.jsonl, line 5: 'No idea.'" in outcome.err


def test_a_step_that_reads_as_the_answer_is_left_out(tmp_path):
    source = write(tmp_path / "rows.jsonl", [*ROWS, ROWS[0] | {"steps": ["The answer is: Rome", "No, wait."]}])
    data = build_chains(ChainsSettings(source))
    assert data.counts["rows_whose_own_chain_scores_as_wrong"] == 1
    assert [row.place[-7:] for row in data.left_out] == ["line 31"]


def test_the_card_rebuilds_the_dataset_and_load_dataset_reads_it(tmp_path, monkeypatch):
    rows = [{"q": row["question"], "why": row["steps"], "a": "``` <b>", "Level": row["level"]} for row in ROWS]
    sources = (
        "--train",
        write(tmp_path / "one/rows.jsonl", rows),
        "--test",
        f"far_away={write(tmp_path / 'two/rows.jsonl', ROWS)}",
    )
    flags = "--question-column q --steps-column why --answer-column a --holdout level=0 --style chat --noise-ratio 0.5"
    assert cli("data", "chains", "--out", tmp_path / "a", *sources, *flags.split()).code == 0
    card = (tmp_path / "a/README.md").read_text()
    assert str(tmp_path) not in card
    assert "``` <b>\n````\n" in card
    monkeypatch.chdir(tmp_path)
    command = next(line for line in card.splitlines() if line.startswith("hf-cot"))
    assert cli(*shlex.split(command)[1:]).code == 0
    data = read_dataset(tmp_path / "a")
    assert read_dataset(tmp_path / "DIR").splits == data.splits
    assert data.noise["rows"] > 0
    loaded = load_dataset(str(tmp_path / "a"), "cot", cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {"train": 18, "test": 2, "test_far_away": 30, "test_ood": 10}
    assert list(loaded["train"]) == list(map(format_cot, data.splits["train"].to_pylist()))


def test_text_is_trained_on_and_scored_with_its_matcher(tmp_path, text_model):
    source = write(tmp_path / "rows.jsonl", [row | {"steps": ["Hm."], "answer": "Oslo"} for row in ROWS])
    other = write(
        tmp_path / "other.jsonl",
        [
            ROWS[0] | {"question": f"Where is, say, {n}?", "answer": answer}
            for n, answer in ((31, "OSLO!"), (32, "Rome"))
        ],
    )
    assert cli("data", "chains", "--out", tmp_path / "data", "--train", source, "--test", f"other={other}").code == 0
    flags = "--max_steps 50 --learning_rate 1e-2 --per_device_train_batch_size 4 --max_new_tokens 24 --eval_strategy no"
    train(tmp_path / "run", flags, "--dataset_name", tmp_path / "data", "--model_name_or_path", text_model)
    scores = read(tmp_path / "run/eval_results.json")
    assert (scores["eval_test_accuracy"], scores["eval_test_other_accuracy"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--question-column nope", "has no column 'nope'"),
        ("--holdout level", "not COLUMN=VALUE"),
        ("--holdout level=9", "commonest values are ['0', '1', '2']"),
        ("--holdout topic=x", "line 1 has no column 'topic'"),
        ("--holdout level=0 --holdout level=1 --holdout level=2", "every training row"),
        ("--holdout level=0 --test ood=rows.jsonl", "--holdout makes test_ood"),
        ("--test far-away=rows.jsonl", "cannot name a split"),
        ("--test rows.jsonl --test rows.jsonl", "Two sources"),
        ("--test rows.jsonl --test-fraction 0.2", "Leave one out"),
        ("--test gone.jsonl", "no file or folder gone.jsonl"),
        ("--task math --matcher exact", "--matcher is for --task text"),
        ("--matcher choice", "not the letter of one choice"),
        ("--answer-column steps", "line 1 has ['Look up 0.'"),
        ("--question-column steps", "--steps-column"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "rows.jsonl", ROWS)
    assert cause in refusal("data", "chains", "--out", "out", "--train", "rows.jsonl", *flags.split())
    assert not (tmp_path / "out").exists()


def test_real_solutions_give_their_published_answers(real_data):
    path = real_data / "math500/math500_test.json"
    for row in read(path):
        stated = parts({"problem": row["problem"], "solution": row["solution"]}).answer
        assert same_value(row["answer"], stated)
    data = build_chains(ChainsSettings(str(path), holdout=("subject=geometry",)))
    assert data.task.name == "math"
    assert data.sizes["test_ood"] == sum(row["subject"] == "Geometry" for row in read(path))


def test_real_messages_are_all_accounted_for(real_data):
    path = real_data / "messages_cot/xtuner_first100.jsonl"
    data = build_chains(ChainsSettings(str(path)))
    marked = sum("The answer is" in row["messages"][1]["content"].strip().split("\n")[-1] for row in read(path))
    assert marked <= sum(data.sizes.values()) == 100 - len(data.left_out)


@pytest.mark.parametrize("choices", [{"choices": ["x", "y"]}, {"A": "x", "B": "y", "C": ""}])
def test_choices_join_a_named_question_and_an_index_is_left_out(choices):
    row = {"q": "Why?", "answer": "B"} | choices
    assert parts(row, question=("q",)) == ("Why?\n(A) x\n(B) y", [], "B", None)
    assert "index" in parts(row | {"answer": 1}, question=("q",)).problem


def test_no_answer_or_question_is_made_up():
    for remark in ("I hope this answer is helpful!", "I hope the answer is clear."):
        assert parts({"question": "q", "response": f"It is Paris.\n{remark}"}).problem
    assert parts({"question": "q", "answer": "Do not answer: call a doctor"}).answer == "Do not answer: call a doctor"
    turns = chat("Why?", "So.")["messages"]
    assert "one user message" in parts({"prompt": [*turns, turns[0]], "completion": "Answer: 1"}).problem


def test_maths_answers_keep_their_units_and_letters_among_them_are_warned_of(tmp_path):
    rows = [row | {"answer": answer} for row, answer in zip(ROWS, ["18 eggs", "N/A", "Option D"], strict=False)]
    source = write(tmp_path / "rows.jsonl", rows)
    data = build_chains(ChainsSettings(source, (source,), task="math"))
    assert data.splits["train"]["answer"].to_pylist() == ["18 eggs", "Option D"]
    assert any("letter of a choice, such as 'Option D'" in note for note in data.notes)


@pytest.mark.parametrize(
    ("question", "task", "any_order"),
    [
        ("Sort the numbers {}, 5 and -2.", None, False),
        ("Which cells does walk {} visit?", None, False),
        ("Solve {}(x + 2)(x - 5) = 0.", None, True),
        ("Give the roots of {}(x + 2)(x - 5) in rising order.", None, False),
        ("Where does {}(x + 2)(x - 5) vanish?", "math", True),
    ],
)
def test_a_list_keeps_its_order_unless_it_is_known_to_be_maths(tmp_path, question, task, any_order):
    rows = [{"question": question.format(n), "steps": ["Look."], "answer": "-2, 5"} for n in range(1, 11)]
    data = build_chains(ChainsSettings(write(tmp_path / "rows.jsonl", rows), task=task))
    row = data.splits["test"].to_pylist()[0]
    assert data.task.is_right("-2,5", row)
    verdicts = data.task.verdicts("The answer is: 5, -2", row, "cot", "alpaca")
    assert data.task.is_right("5, -2", row) == verdicts["strict"] == data.task.agree("5, -2", "-2, 5", row) == any_order
