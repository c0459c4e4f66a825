"""Reading the outputs that some engine saved, and telling a reply from the prompt echoed before it."""

import re
from collections import Counter
from typing import Any, NamedTuple

from hf_cot.core.alpaca import COT_CUE, bare_question
from hf_cot.core.errors import require
from hf_cot.core.replies import KNOWN_THINKING, SPECIAL_TOKEN
from hf_cot.data.cells import as_list, as_object, as_text, cell, has_column, is_total, spreadsheet_error
from hf_cot.data.column_names import QUESTION
from hf_cot.data.forms import BECAUSE, answer_last
from hf_cot.data.sources import read_source
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Task
from hf_cot.plugins.task_protocols import FindsGold
from hf_cot.tasks.shared.lines import ANSWER_MARKER

_START_TOKENS = re.compile(r"(?:\s|<s>|<bos>|<pad>|</s>|<\|(?:begin_of_text|endoftext|end_of_text|eot_id)\|>)*+")
_ALPACA_START = re.compile(r"Below is an instruction|### Instruction:")
_CHAT_START = re.compile(r"(?:<\|\w+\|>|<start_of_turn>)?(?:system|user)(?:\n|<\|)|<\|(?:system|user)\|>|\[INST\]")
_REPLY_START = re.compile(
    r"assistant(?:\n|<\|end_header_id\|>|<\|im_sep\|>)|<[|\uff5c][Aa]ssistant[|\uff5c]>|(?:^|>)model\n|\[/INST\]",
    re.MULTILINE,
)
_TEMPLATE = re.compile(rf"{SPECIAL_TOKEN.pattern}|<start_of_turn>|\[INST\]")
_LABEL = re.compile(r"(?:Question|Q|Problem):")
_REASON_COLUMNS = ("finish_reason", "done_reason", "stop_reason")
_AT_LIMIT = ("length", "max_tokens", "max_new_tokens", "max_output_tokens", "model_length")
_FINISHED = ("stop", "stop_sequence", "eos", "eos_token", "end_turn")
_CUT_OFF = ("true", "1", "1.0", "yes")
_NOT_CUT_OFF = ("false", "0", "0.0", "no")


class SavedOutput(NamedTuple):
    place: str
    output: str
    """As saved, after the marker if the prompt supplied that."""

    reply: str
    """Without an echoed prompt, and without any thinking that the prompt opened."""

    written: str
    """All that the model wrote after its prompt."""

    gold: str
    prompt: str
    question: str | None
    type: str | None
    reached_limit: bool | None
    """None if the row does not say."""

    judged: bool
    """It is a prediction that hf_cot saved."""

    matcher: str
    """How the task is to compare an answer with the gold one, if the row says."""

    has_prompt: bool
    """Whether its `prompt` comes from a column of prompts, and is not just its question."""

    number: int = 0
    """Its index among the rows of the file."""


class SavedOutputs(NamedTuple):
    rows: list[SavedOutput]
    left_out: list[str]
    """The places of the rows that have no gold answer to be scored by."""


def _after(prompt: str, output: str) -> str | None:
    """The output after the prompt, which decoding may have spaced differently. None if it starts otherwise."""
    letters = "".join(prompt[_skip(_START_TOKENS, prompt) :].split())
    if not letters or not "".join(output.split()).startswith(letters):
        return None
    return output[next(seen.end() for n, seen in enumerate(re.finditer(r"\S", output), 1) if n == len(letters)) :]


def _skip(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def text_before(prompt: str, output: str) -> str | None:
    """What the output has before the prompt, without its spaces. None if it does not hold the prompt."""
    letters = "".join(prompt.split())
    before, found, _ = "".join(output.split()).partition(letters) if letters else ("", "", "")
    return before if found else None


def without_echo(output: str, prompt: str = "", lead: str | None = None) -> str:
    """What the model wrote after the known prompt, or after an Alpaca or chat prompt that the output starts with.

    `lead` is what the file's outputs have before their prompts: an instruction, examples or a template.
    """
    text = output[_skip(_START_TOKENS, output) :]
    for start in (0, _skip(_LABEL, text)):
        if (reply := _after(prompt, text[start:])) is not None:
            return reply
    if _ALPACA_START.match(text):
        return text.partition("### Response:")[2].removeprefix(COT_CUE)
    if _CHAT_START.match(text):
        return "".join(_REPLY_START.split(text, maxsplit=1)[1:])
    if not lead or text_before(prompt, output) != lead:
        return output
    reply = _after(lead + prompt, text) or ""
    if "###Instruction:" in lead:
        return reply.split("### Response:", 1)[-1].removeprefix(COT_CUE)
    return _REPLY_START.split(reply, maxsplit=1)[-1] if _TEMPLATE.search(lead) else reply


def _with_reply(row: SavedOutput, lead: str | None) -> SavedOutput:
    output, reply = row.output, without_echo(row.output, row.prompt, lead)
    if row.reply != row.output:  # `hf-cot evaluate` found it, by the model's template
        return row
    if reply != output:  # an echo is found by its letters, so any space at the prompt's end is still there
        row = row._replace(written=reply.removeprefix(row.prompt[len(row.prompt.rstrip()) :]))
    if KNOWN_THINKING.is_opened_by(row.prompt) and not row.judged:
        return row._replace(reply=KNOWN_THINKING.reply(reply, opened=True))
    # The paper's direct arm is prompted with the marker, so its reply is the bare answer.
    if row.prompt.rstrip().endswith(ANSWER_MARKER) and not reply.lstrip().startswith(ANSWER_MARKER):
        echoed, reply = reply != output, f"{ANSWER_MARKER} {reply}"
        output = output if echoed else reply
    return row._replace(output=output, reply=reply)


def _reached_limit(row: dict[str, Any], place: str) -> bool | None:
    if (stated := cell(row, "cut_off")) not in (None, ""):
        value = str(stated).strip().lower()
        require(value in (*_CUT_OFF, *_NOT_CUT_OFF), f"{place} has {value[:40]!r} in `cut_off`. Write true or false.")
        return value in _CUT_OFF
    for reason in (cell(row, name) for name in _REASON_COLUMNS):
        value = str(reason.get("type") if isinstance(reason, dict) else reason).strip().lower()
        if value in (*_AT_LIMIT, *_FINISHED):
            return value in _AT_LIMIT
    return None


def _saved_output(
    place: str, row: Any, task: Task, output_column: str, answer_column: str, prompt_column: str | None
) -> SavedOutput | None:
    """None for a row whose gold answer marks a missing value, or that a spreadsheet has damaged."""
    judged = has_column(as_object(place, row), "predicted_steps")

    def chosen(column: str, flag: str) -> str:
        require(
            has_column(row, column),
            f"{place} has no column `{column}`, only {', '.join(row) or 'none'}. Name the right one with {flag}.",
        )
        value = as_list(cell(row, column)) if column == answer_column else cell(row, column)
        # A line break at the end of an output shows that its last line is finished.
        return value.replace("\r\n", "\n") if isinstance(value, str) else as_text(place, column, value)

    def known(columns: tuple[str, ...]) -> str:
        """The first of these columns that holds text. A prompt saved as messages is of no use here."""
        values = (cell(row, name) for name in columns)
        return next((value for value in values if isinstance(value, str) and value.strip()), "")

    # Other tools use `task` for a benchmark's name.
    named = known(("task",))
    require(
        named in ("", task.name) or not (named in TASKS.all() or judged),
        f"{place} is a prediction of the {named} task, and the {task.name} task cannot judge it. Name another file, "
        "or score its run with `hf-cot evaluate`.",
    )
    output, reference = chosen(output_column, "--output-column"), chosen(answer_column, "--answer-column").strip()
    gold = task.gold_answer(place, row, reference, judged) if isinstance(task, FindsGold) else reference
    if gold is None or spreadsheet_error((reference, output)):
        return None
    require(gold.strip(". "), f"{place} has no gold answer in `{answer_column}`. Fix or remove the row.")
    prompt = chosen(prompt_column, "--prompt-column") if prompt_column else known(("prompt", *QUESTION))
    question = bare_question(known(QUESTION) or prompt) or None
    at_limit = _reached_limit(row, place)
    reply = chosen("reply", "--output-column") if judged and row.get("reply") is not None else output
    if judged and has_column(row, "step_numbers") and BECAUSE in reply:  # a run that writes its answer first
        output, reply = answer_last(output), reply.partition(BECAUSE)[0]
    about = known(("type",)), at_limit, judged, known(("matcher",)), bool(prompt_column or known(("prompt",)))
    return SavedOutput(place, output, reply, output, gold, prompt, question, *about)


def read_outputs(
    source: str,
    task: Task,
    output_column: str = "output",
    answer_column: str = "answer",
    prompt_column: str | None = None,
) -> SavedOutputs:
    require(
        output_column.lower() != answer_column.lower(),
        f"`{answer_column}` is named as both the output and the gold answer. Name two columns.",
    )
    columns = output_column, answer_column, prompt_column
    read = [(place, _saved_output(place, row, task, *columns)) for place, row in read_source(source, "test")]
    require(read, f"{source} has no rows. Name a file of saved outputs.")
    rows = [row._replace(number=number) for number, (_, row) in enumerate(read) if row]
    left_out = [place for place, row in read if not row]
    require(rows, f"{source} has no gold answer in any row of `{answer_column}`, only marks for a missing value.")
    if any(row.question for row in rows):
        for row in rows:
            require(
                row.output.strip() or (row.question and not is_total(row.question)),
                f"{row.place} has no question and no output, like a row of totals. Fix or remove the row.",
            )
    # A model may repeat its question after answering. Only a prompt puts the same text before it in most rows.
    lead, count = Counter(text_before(row.prompt, row.output) for row in rows).most_common(1)[0]
    return SavedOutputs([_with_reply(row, lead if 2 * count > len(rows) else None) for row in rows], left_out)
