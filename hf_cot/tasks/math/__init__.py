"""Maths word problems, in Alpaca form (D.8) or as a chat."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import TYPE_CHECKING, Any

from hf_cot.core.hub.local_paths import source_labels
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Chain, Corrupter, NoiseTarget, Reading, Reasoning
from hf_cot.tasks.math.answers import ANSWER_MARKER, final_answer, has_answered, is_settled, marked_answer, own_working
from hf_cot.tasks.math.claims import claims_in
from hf_cot.tasks.math.noise import noisy_step, off_by_little, result_span
from hf_cot.tasks.math.paper_rule import paper_answer, paper_gold
from hf_cot.tasks.math.values import same_value
from hf_cot.tasks.shared.problems import WordProblems

if TYPE_CHECKING:
    import pyarrow as pa

RULES = ("strict", "flexible", "paper")
# The `matcher` of a row whose answer is a list that keeps its order.
IN_ORDER = "in_order"


def rule_verdicts(reply: str, whole: str, gold: str, ordered: bool = False) -> dict[str, bool]:
    """Whether each rule finds the gold answer. `paper` reads `whole`, which may start with an echoed prompt."""
    marked, final, rounded = marked_answer(reply), final_answer(reply), paper_answer(whole)
    return {
        "strict": same_value(marked, gold, ordered),
        "flexible": same_value(final, gold, ordered),
        "paper": rounded is not None and rounded == paper_gold(gold),
    }


@lru_cache(maxsize=1 << 16)
def is_matchable(gold: str) -> bool:
    """Whether an output that states the gold answer word for word is right."""
    return gold.isdecimal() or same_value(marked_answer(f"{ANSWER_MARKER} {gold}"), gold)


class Math(WordProblems):
    """MetaMathQA, its Alpaca form, GSM8K or MATH-500 as chains."""

    name = "math"
    answer_verdicts = ("strict", "flexible")
    whole_output_verdicts = ("paper",)

    @dataclass(frozen=True)
    class Settings:
        train: str
        """A file, a folder or a Hub id, such as meta-math/MetaMathQA."""
        test: str
        """The same, for the test questions, such as openai/gsm8k."""
        limit: int | None = setting(None, at_least=1)
        """Read only this many training rows, the first."""
        ignore_column: tuple[str, ...] = ()
        """A column that is no part of the question; repeats."""

    def build(self, settings: Settings, rng: Random) -> Any:
        from hf_cot.tasks.math.builder import build_math

        return build_math(settings.train, settings.test, settings.limit, settings.ignore_column)

    def recorded(self, settings: Settings) -> dict[str, Any]:
        labels = source_labels([settings.train, settings.test])
        ignored = {"ignore_column": list(settings.ignore_column)} if settings.ignore_column else {}
        return {"train": labels[settings.train], "test": labels[settings.test], "limit": settings.limit} | ignored

    def commands(self) -> Iterable[Callable[..., None]]:
        from hf_cot.tasks.math.score_command import score

        return [score]

    def judge_file(self, source: str, columns: Mapping[str, str]) -> tuple[list[dict[str, Any]], list[str]]:
        from hf_cot.tasks.math.scoring import judged_rows
        from hf_cot.tasks.shared.saved_outputs import read_outputs

        return judged_rows(read_outputs(source, self, **columns))

    def gold_answer(self, place: str, row: Mapping[str, Any], reference: str, is_prediction: bool) -> str | None:
        from hf_cot.tasks.math.gold_answers import check_separators
        from hf_cot.tasks.math.rows import split_solution, unfit_answer

        check_separators(place, row, reference)
        if not is_prediction and unfit_answer(reference):
            return None
        return split_solution(reference)[1] or ("" if "\n" in reference or "#" in reference else reference)

    def read(self, output: str, style: str) -> Reading:
        working = own_working(output)
        return Reading([line.strip() for line in working.split("\n") if line.strip()], final_answer(output))

    def is_right(self, answer: str, row: Chain) -> bool:
        return same_value(answer, row["answer"], row.get("matcher") == IN_ORDER)

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        return rule_verdicts(output, output, row["answer"], row.get("matcher") == IN_ORDER)

    def has_answered(self, output: str) -> bool:
        return has_answered(output)

    def is_settled(self, output: str) -> bool:
        return is_settled(output)

    def claims(self, question: str, steps: Sequence[str]) -> list[list[tuple[int, int]]]:
        return claims_in(question, steps)

    def can_corrupt(self, step: str) -> bool:
        return result_span(step) is not None

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """With probability `ratio`, each equation's result is skipped or wrong (D.8), or the answer is wrong."""
        in_steps, in_answer = (0 if target == spared else ratio for spared in ("answer", "steps"))

        def corrupt(row: Chain, rng: Random) -> tuple[list[str], str]:
            # Every step takes the same draws at any ratio and target, so a higher ratio only adds noisy steps.
            draws = [(step, rng.random(), rng.random()) for step in row["steps"]]
            steps = [noisy_step(step, how) if hit < in_steps else step for step, hit, how in draws]
            hit, how = rng.random(), rng.random()
            return steps, off_by_little(row["answer"], how) if hit < in_answer else row["answer"]

        return corrupt


register_task(Math())
