"""Comparison (Wang et al., "Grokked Transformers are Implicit Reasoners"): the control for composition.

A fact gives an entity's value of an attribute: `a3 e17` is followed by `v7`. A question compares two entities:
`a3 e17 e42 ?` is followed by `v7 v12 less` with CoT, and by `less` without. Its two facts can be recalled side by side,
where composition needs the first to find the second.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from statistics import median
from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Reading
from hf_cot.tasks.shared.symbol_task import SymbolTask

TEST_ROWS, MAX_FACTS, MAX_QUESTIONS, MAX_VALUES = 3000, 5_000_000, 20_000_000, 10_000
# test_id takes no more than one in so many of the ID questions.
_ONE_TEST_IN = 10
_SPLITS = {
    "atomic_id": "facts that training questions may use",
    "atomic_ood": "facts that are trained only on their own",
    "test_id": "unseen comparisons of two ID facts",
    "test_ood": "comparisons of two held-out facts",
}

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ComparisonSettings:
    entities: int = 1000
    """Each has a value of every attribute."""
    attributes: int = setting(20, at_least=1)
    """A question compares two entities in one of them."""
    values: int = setting(20, at_least=2, limit=MAX_VALUES)
    """The ordered values that an attribute can take."""
    ood_fraction: float = setting(0.1, above=0, below=1)
    """For each attribute, the share of entities that no training question compares."""
    ratio: float = 7.2
    """Training questions for each ID fact."""

    def __post_init__(self) -> None:
        if self.entities * self.attributes > MAX_FACTS:
            raise HfCotError(f"--entities times --attributes is past the limit of {MAX_FACTS:,}. Lower one of them.")
        if not 2 <= self.held_out <= self.entities - 4:
            raise HfCotError(
                f"--ood-fraction {self.ood_fraction:g} of {self.entities:,} entities must hold out at least 2 and keep "
                "at least 4. Change it, or add entities."
            )
        room = min(MAX_QUESTIONS, self.id_questions - self.id_tests)
        if not 1 <= self.ratio * self.id_facts <= room:
            most = "the limit is" if room == MAX_QUESTIONS else "beside the tests, the distinct ones number"
            raise HfCotError(
                f"--ratio {self.ratio:g} asks for {self.ratio * self.id_facts:,.0f} training questions, but {most} "
                f"{room:,}. Choose above 0, and up to {100 * room // self.id_facts / 100:g}."
            )

    @property
    def held_out(self) -> int:
        return round(self.ood_fraction * self.entities)

    @property
    def id_facts(self) -> int:
        return self.attributes * (self.entities - self.held_out)

    @property
    def id_questions(self) -> int:
        """A pair is asked in one order only, so that no test question is a training question turned round."""
        return self.id_facts * (self.entities - self.held_out - 1) // 2

    @property
    def id_tests(self) -> int:
        return max(1, min(TEST_ROWS, self.id_questions // _ONE_TEST_IN))


def _verdict(first: float, second: float) -> str:
    return "less" if first < second else "greater" if first > second else "equal"


def _pairs(groups: list[list[int]], count: int, rng: Random) -> list[tuple[int, int, int]]:
    """Up to `count` distinct (attribute, entity, entity). More of them only adds to the end."""
    size = len(groups[0])
    found: dict[tuple[int, int, int], tuple[int, int, int]] = {}
    while len(found) < min(count, len(groups) * size * (size - 1) // 2):
        attribute = rng.randrange(len(groups))
        first, second = rng.sample(groups[attribute], 2)
        found.setdefault((attribute, min(first, second), max(first, second)), (attribute, first, second))
    return list(found.values())


class Comparison(SymbolTask):
    """Which of two entities has the greater value of an attribute. The defaults are those of Wang et al."""

    name = "comparison"
    Settings = ComparisonSettings

    def build(self, settings: ComparisonSettings, rng: Random) -> Any:
        entities, attributes = range(settings.entities), range(settings.attributes)
        values = [[rng.randrange(settings.values) for _ in entities] for _ in attributes]
        orders = [rng.sample(entities, len(entities)) for _ in attributes]
        ood, known = [order[: settings.held_out] for order in orders], [order[settings.held_out :] for order in orders]

        def facts(groups: list[list[int]]) -> list[Row]:
            return [
                {"question": f"a{attribute} e{entity}", "steps": [], "answer": f"v{values[attribute][entity]}"}
                for attribute, group in enumerate(groups)
                for entity in sorted(group)
            ]

        def questions(pairs: list[tuple[int, int, int]]) -> Iterator[Row]:
            for attribute, first, second in pairs:
                x, y = values[attribute][first], values[attribute][second]
                yield {
                    "question": f"a{attribute} e{first} e{second} ?",
                    "steps": [f"v{x}", f"v{y}"],
                    "answer": _verdict(x, y),
                }

        atomic = {"atomic_id": facts(known), "atomic_ood": facts(ood)}
        atomic = {split: rng.sample(rows, min(TEST_ROWS, len(rows))) for split, rows in atomic.items()}
        test_ood, tests = _pairs(ood, TEST_ROWS, rng), settings.id_tests
        pairs = _pairs(known, tests + round(settings.ratio * settings.id_facts), rng)  # last, so that it moves nothing
        train = chain(facts(orders), questions(pairs[tests:]))
        return {"train": train, **atomic, "test_id": questions(pairs[:tests]), "test_ood": questions(test_ood)}

    def write(self, row: Row, reasoning: Any, style: str) -> tuple[str, str]:
        if style != "words":
            return row["question"], " ".join(["", *(row["steps"] if reasoning == "cot" else ()), row["answer"]])
        attribute, *entities = row["question"].removesuffix("?").split()
        asked = f"What is the {attribute} of {entities[0]}?"
        if entities[1:]:
            asked = f"Is the {attribute} of {entities[0]} less than, equal to or greater than that of {entities[1]}?"
        return super().write({**row, "question": asked}, reasoning, style)

    def read(self, output: str, style: str) -> Reading:
        words = output.split()
        return super().read(output, style) if style == "words" else Reading(words[:-1], words[-1] if words else None)

    def row_for(self, question: str) -> Row:
        words = question.strip().removesuffix("?").split()
        if len(words) not in (2, 3):
            raise HfCotError("A question is an attribute and one entity or two, as in `a3 e17 e42 ?`.")
        return super().row_for(" ".join(words + ["?"] * (len(words) - 2)))

    def is_fact(self, row: Row) -> bool:
        return not row["question"].endswith("?")

    def corrupter(self, train: Any, ratio: float, target: Any) -> Callable[[Row, Random], tuple[list[str], str]]:
        """A wrong answer is another verdict, and never a value."""
        return super().corrupter(train.filter([bool(steps) for steps in train["steps"].to_pylist()]), ratio, target)

    def shortcuts(self, train: Any) -> dict[str, Callable[[Row], str]]:
        middle = median(int(value[1:]) for value in self.step_values(train))

        def one_fact(row: Row) -> str:
            return ("less" if int(row["steps"][0][1:]) <= middle else "greater") if row["steps"] else ""

        return {"the first entity's value alone": one_fact}

    def answer_after(self, train: Any) -> Callable[[Row, Sequence[str]], str | None]:
        def answer(row: Row, steps: Sequence[str]) -> str | None:
            values = [value.removeprefix("v") for value in (*steps, *row["steps"][len(steps) :])]
            return _verdict(*map(int, values)) if len(values) == 2 and all(map(str.isdecimal, values)) else None

        return answer

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        return _SPLITS.get(split) or super().describe_split(split, settings)


register_task(Comparison())
