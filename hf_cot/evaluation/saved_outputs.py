"""Reading the outputs that some engine saved, and telling a reply from the prompt echoed before it."""

import re
from typing import Any, NamedTuple

from hf_cot.data.math_rows import QUESTION_COLUMNS, cell_text, column_names, split_solution
from hf_cot.data.sources import read_source
from hf_cot.errors import require
from hf_cot.tasks.math import COT_CUE, bare_question
from hf_cot.tasks.math_answers import ANSWER_MARKER

_START_TOKENS = re.compile(r"(?:\s|<s>|<bos>|<pad>|</s>|<\|(?:begin_of_text|endoftext|end_of_text|eot_id)\|>)*+")
_ALPACA_START = re.compile(r"Below is an instruction|### Instruction:")
_CHAT_START = re.compile(r"(?:<\|\w+\|>|<start_of_turn>)?(?:system|user)(?:\n|<\|)|<\|(?:system|user)\|>|\[INST\]")
_REPLY_START = re.compile(r"assistant(?:\n|<\|end_header_id\|>)|<\|assistant\|>|(?:^|>)model\n|\[/INST\]", re.MULTILINE)
_LABEL = re.compile(r"(?:Question|Q|Problem):")
# Column -> the values that mean the token limit was reached: ours, vLLM's and OpenAI's, Ollama's.
_CUT_OFF = {"cut_off": ("true", "1", "1.0", "yes"), "finish_reason": ("length",), "done_reason": ("length",)}
_NOT_CUT_OFF = ("false", "0", "0.0", "no")


class SavedOutput(NamedTuple):
    place: str
    output: str
    """As saved, after the marker if the prompt supplied that."""

    reply: str
    """Without an echoed prompt."""

    gold: str
    question: str | None
    type: str | None
    reached_limit: bool | None
    """None if the row does not say."""


def _after(prompt: str, output: str) -> str | None:
    """The output after the prompt, which decoding may have spaced differently. None if it starts otherwise."""
    letters = "".join(prompt[_skip(_START_TOKENS, prompt) :].split())
    if not letters or not "".join(output.split()).startswith(letters):
        return None
    return output[next(seen.end() for n, seen in enumerate(re.finditer(r"\S", output), 1) if n == len(letters)) :]


def _skip(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def without_echo(output: str, prompt: str = "") -> str:
    """What the model wrote after the known prompt, or after an Alpaca or chat prompt that the output starts with."""
    text = output[_skip(_START_TOKENS, output) :]
    for start in (0, _skip(_LABEL, text)):
        if (reply := _after(prompt, text[start:])) is not None:
            return reply
    if _ALPACA_START.match(text):
        return text.partition("### Response:")[2].removeprefix(COT_CUE)
    if _CHAT_START.match(text):
        return "".join(_REPLY_START.split(text, maxsplit=1)[1:])
    return output


def _reached_limit(row: dict[str, Any], names: dict[str, str], place: str) -> bool | None:
    for name, values in _CUT_OFF.items():
        if name in names and row[names[name]] not in (None, ""):
            value = str(row[names[name]]).strip().lower()
            require(
                name != "cut_off" or value in (*values, *_NOT_CUT_OFF),
                f"{place} has {value[:40]!r} in `cut_off`. Write true or false.",
            )
            return value in values
    return None


def _saved_output(
    place: str, row: Any, output_column: str, answer_column: str, prompt_column: str | None
) -> SavedOutput:
    names = column_names(row, place)

    def chosen(column: str, flag: str) -> str:
        require(
            column.lower() in names,
            f"{place} has no column `{column}`, only {', '.join(row) or 'none'}. Name the right one with {flag}.",
        )
        return cell_text(row, names[column.lower()], place)

    def known(columns: tuple[str, ...]) -> str:
        """The first of these columns that holds text. A prompt saved as messages is of no use here."""
        values = (row[names[name]] for name in columns if name in names)
        return next((value for value in values if isinstance(value, str) and value.strip()), "")

    output, reference = chosen(output_column, "--output-column"), chosen(answer_column, "--answer-column").strip()
    gold = split_solution(reference)[1] or ("" if "\n" in reference or "#" in reference else reference)
    require(gold.strip("-?. "), f"{place} has no gold answer in `{answer_column}`. Mend or remove the row.")
    prompt = chosen(prompt_column, "--prompt-column") if prompt_column else known(("prompt", *QUESTION_COLUMNS))
    reply = without_echo(output, prompt)
    # The paper's direct arm is prompted with the marker, so its reply is the bare answer.
    if prompt.rstrip().endswith(ANSWER_MARKER) and not reply.lstrip().startswith(ANSWER_MARKER):
        echoed, reply = reply != output, f"{ANSWER_MARKER} {reply}"
        output = output if echoed else reply
    question = bare_question(known(QUESTION_COLUMNS) or prompt) or None
    return SavedOutput(place, output, reply, gold, question, known(("type",)), _reached_limit(row, names, place))


def read_outputs(
    source: str, output_column: str = "output", answer_column: str = "answer", prompt_column: str | None = None
) -> list[SavedOutput]:
    require(
        output_column.lower() != answer_column.lower(),
        f"`{answer_column}` is named as both the output and the gold answer. Name two columns.",
    )
    rows = [_saved_output(*row, output_column, answer_column, prompt_column) for row in read_source(source, "test")]
    require(rows, f"{source} has no rows. Name a file of saved outputs.")
    return rows
