"""Two-hop questions about the real world (E.1): `the capital of the country of X is`, then ` e2. e3`."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from hf_cot.generation.settings import GenerationSettings
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Chain, Reading, Reasoning, Task

_SHORT = 3


def ask(subject: str, *templates: str) -> str:
    """The templates around a subject, the first one innermost, as a sentence for a model to finish."""
    for template in templates:
        subject = template.replace("{}", subject)
    return " ".join(f"{subject} is".split())


def _plain(text: str) -> str:
    """The same for spellings that look the same."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u2019", "'").split())


def _any_name(label: str, aliases: Sequence[str]) -> str:
    """A pattern for an entity on whole words.

    Short names must match in case, so that `US` is not `us`. Short aliases in lower case are country codes such as
    `in` and `it`, which any sentence may hold, and do not count.
    """
    kept = [label, *(name for name in aliases if name.strip() and not (len(name) <= _SHORT and name.islower()))]
    patterns = (
        re.escape(name) if len(name) <= _SHORT else f"(?i:{re.escape(name)})"
        for name in sorted(map(_plain, kept), key=len, reverse=True)
    )
    return rf"(?<!\w)(?:{'|'.join(patterns)})(?!\w)"


def names(text: str, label: str, aliases: Sequence[str], others: Sequence[str] = ()) -> bool:
    """Whether the text names an entity itself, and not only as part of a longer name.

    `others` are the names of the question's other entities: `Bank of Japan` does not name Japan. And an alias does not
    count straight after a capitalised word, as in `Latin America` or `Canadian dollar`.
    """
    text = _plain(text)
    longer = [found.span() for found in re.finditer(_any_name(others[0], others[1:]), text)] if others else []
    for found in re.finditer(_any_name(label, aliases), text):
        inside = any(start <= found.start() and found.end() <= end for start, end in set(longer) - {found.span()})
        before = text[: found.start()].split(" ")[-2:]
        qualified = before[1:] == [""] and before[0].isalpha() and before[0].istitle() and before[0] != "The"
        if not inside and (not qualified or found[0].casefold() == _plain(label).casefold()):
            return True
    return False


def names_bridge(text: str, row: Chain) -> bool:
    head, bridge, answer = row["entities"]
    return names(text, bridge, row["bridge_aliases"], [head, answer, *row["answer_aliases"]])


def names_answer(text: str, row: Chain) -> bool:
    head, bridge, answer = row["entities"]
    return names(text, answer, row["answer_aliases"], [head, bridge, *row["bridge_aliases"]])


def first_line(output: str) -> str:
    return output.strip().partition("\n")[0].strip()


class TwoHop(Task):
    """Real two-hop questions, split by what a model can already answer. Run it again to resume."""

    name = "twohop"
    styles = ("plain",)
    generated = False
    source_settings = ("queries", "model")

    @dataclass(frozen=True, kw_only=True)
    class Settings(GenerationSettings):
        queries: str
        """Biran et al.'s CSV, a folder of such files, or a Hub id."""
        model: str
        """The model that will be tuned: a folder or a Hub id."""
        limit: int | None = setting(None, at_least=1)
        """Ask only so many questions, evenly spaced."""
        batch_size: int = setting(128, at_least=1)
        """Prompts, or requests to a server, at a time."""
        trust_remote_code: bool = False
        """Run code that comes with the model."""

    def build_in(self, folder: Path, settings: Settings, rng: Random) -> Any:
        from hf_cot.tasks.twohop.builder import build_twohop

        return build_twohop(folder, settings)

    def recorded(self, settings: Settings) -> dict[str, Any]:
        values = super().recorded(settings)
        return {name: values[name] for name in ("queries", "model", "limit") if values[name]}

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        steps = row["steps"] if reasoning == "cot" else ()
        return row["question"], " " + ". ".join((*steps, row["answer"]))

    def read(self, output: str, style: str) -> Reading:
        """The whole line: names hold full stops too, so only the row's own names can tell where the answer starts."""
        return Reading([], first_line(output) or None)

    def read_chain(self, output: str, row: Chain, style: str) -> Reading:
        """The bridge is the first sentence, unless the line starts with one of its names, which may hold a stop."""
        line, bridge = first_line(output), _any_name(row["steps"][0], row["bridge_aliases"]) if row["steps"] else "$^"
        found = re.fullmatch(rf"({bridge}|.*?)\. (.+)", line)
        return Reading([found[1]] if found[1] else [], found[2]) if found else Reading([], line or None)

    def agree(self, one: str, other: str, row: Chain) -> bool:
        forms = {_plain(answer).casefold().removesuffix(".") for answer in (one, other)}
        return len(forms) == 1 or (self.is_right(one, row) and self.is_right(other, row))

    def is_right(self, answer: str, row: Chain) -> bool:
        """The last sentence is the answer's name, and nothing else."""
        name = _any_name(row["answer"], row.get("answer_aliases") or ())
        return re.search(rf"(?:^|\. )(?i:the )?{name}\.?$", _plain(answer)) is not None

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        """Whether each is named at all. They ask for no format and no end, so they also suit an untuned model."""
        line = first_line(output)
        return {"bridge_named": names_bridge(line, row), "answer_named": names_answer(line, row)}

    def has_answered(self, output: str) -> bool:
        return "\n" in output.lstrip()

    def max_new_tokens(self, row: Chain) -> int:
        return 48

    def graph_tokens(self, data: Any, tokenizer: Any, reasoning: Reasoning, style: str) -> Any:
        from hf_cot.tasks.twohop.tokens import TwoHopTokens

        return TwoHopTokens(data, tokenizer)


register_task(TwoHop())
