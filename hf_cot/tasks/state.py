"""State tracking: the running product of a sequence in a group, tested on longer sequences.

Parity's elements are 0 and 1. Those of S5 are the orders of five things: `21345` swaps the first two. The state starts
as `12345`, and each element rearranges it: place i gets what was in the place that the element's i-th digit names.
The steps are the states after each element but the last, and the answer is the final one.

The symbol styles mark a state with `=`: `1 0 1 <start>` is followed by `=1 =1 =0` with CoT, and by `=0` without.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import accumulate, permutations
from math import log
from random import Random
from typing import Any, Literal

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Reading
from hf_cot.tasks.shared.symbol_task import SymbolTask

MAX_LENGTH = 1000
# Where a length has more sequences than this, no test drawn at random is the start of a training sequence.
_TOO_MANY_TO_MEET = 2**48
_ELEMENTS = {"parity": ["0", "1"], "s5": ["".join(order) for order in permutations("12345")]}

Row = Mapping[str, Any]


@dataclass(frozen=True)
class StateSettings:
    group: Literal["parity", "s5"] = "parity"
    """Bits under addition modulo 2, or the permutations of five things."""
    length: int = setting(20, at_least=2, limit=MAX_LENGTH)
    """The most elements of a training sequence."""
    min_length: int = setting(2, at_least=2, limit=MAX_LENGTH)
    """The fewest."""
    test_length: tuple[int, ...] = setting((), at_least=2, limit=MAX_LENGTH)
    """A further length to test, as test_ood; repeats. Default: one more than --length, and twice as many."""
    train_rows: int | None = None
    """Distinct training sequences, shared among the lengths. Default: 50,000, or all that there are."""
    test_rows: int | None = None
    """Test sequences of each length. Default: 200. A trained length gives at most a tenth of its own."""

    def __post_init__(self) -> None:
        if self.min_length > self.length:
            raise HfCotError(f"--min-length {self.min_length} is above --length {self.length}. Lower it.")


@cache
def _product(state: str, element: str) -> str:
    if len(state) == 1:
        return str(int(state != element))
    return "".join(state[int(place) - 1] for place in element)


def _elements_of(train: Any) -> list[str]:
    return next(each for each in _ELEMENTS.values() if train["answer"][0].as_py() in each)


def _state(word: str) -> str:
    """An element where a state belongs is marked, so that it cannot pass for that state."""
    return word[1:] if word.startswith("=") else f"({word})"


class State(SymbolTask):
    """The running product of bits or of permutations, tested on longer sequences than were trained."""

    name = "state"
    styles = ("symbols", "coupled", "words")
    size_unit = "element"
    Settings = StateSettings

    def build(self, settings: StateSettings, rng: Random) -> Any:
        elements = _ELEMENTS[settings.group]

        def row(length: int, number: int) -> Row:
            sequence = []
            for _ in range(length):
                number, index = divmod(number, len(elements))
                sequence.append(elements[index])
            *steps, answer = accumulate(sequence, _product)
            return {"question": " ".join(sequence), "steps": steps, "answer": answer}

        trained = range(settings.min_length, settings.length + 1)
        tested = settings.test_length or [min(size, MAX_LENGTH) for size in (settings.length + 1, 2 * settings.length)]
        return self.splits_by_size(
            row, lambda length: len(elements) ** length, trained, tested, rng, settings.train_rows, settings.test_rows
        )

    def write(self, row: Row, reasoning: Any, style: str) -> tuple[str, str]:
        if style == "words":
            return super().write(row, reasoning, style)
        states = [*(row["steps"] if reasoning == "cot" else ()), row["answer"]]
        return f"{row['question']} {self.START}", "".join(f" ={state}" for state in states)

    def read(self, output: str, style: str) -> Reading:
        if style == "words":
            return super().read(output, style)
        states = list(map(_state, output.split()))
        return Reading(states[:-1], states[-1] if states else None)

    def symbols(self, train: Any, style: str) -> list[str]:
        elements = _elements_of(train)
        return [] if style == "words" else [self.START, *elements, *(f"={state}" for state in elements)]

    def positions(self, prompt: Sequence[str], reasoning: Any) -> list[int]:
        """The elements count up from 1. `<start>` has the position of the first, and each state that of the element
        that comes next. The last state has the position after all of them.
        """
        states = list(range(2, len(prompt) + 1))
        return [*range(1, len(prompt)), 1, *(states if reasoning == "cot" else states[-1:])]

    def shuffles_positions(self, row: Row, reasoning: Any) -> bool:
        return reasoning == "cot"

    def shortcuts(self, train: Any) -> dict[str, Callable[[Row], str]]:
        return {"the last element": lambda row: row["question"].split()[-1]}

    def answer_after(self, train: Any) -> Callable[[Row, Sequence[str]], str | None]:
        def answer(row: Row, steps: Sequence[str]) -> str | None:
            left = row["question"].split()[len(steps) :]
            is_state = any({steps[-1], row["answer"]} <= set(elements) for elements in _ELEMENTS.values())
            return reduce(_product, left, steps[-1]) if left and is_state else None

        return answer

    def inner_questions(self, train: Any) -> Iterable[str]:
        """Each step is the answer to the sequence so far."""
        longest = int(log(_TOO_MANY_TO_MEET, len(_elements_of(train))))
        for question in train["question"].to_pylist():
            yield from accumulate(question.split()[:-1][:longest], "{} {}".format)

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        own = {"test_id": "unseen sequences of the trained lengths", "test_ood": "sequences of other lengths"}
        return own.get(split) or super().describe_split(split, settings)


register_task(State())
