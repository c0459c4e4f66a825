"""Two arms, compared on every split and measure that they share."""

import html
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.core.blocks import Record, distinct
from hf_cot.core.errors import require
from hf_cot.evaluation.comparisons.arms import Arm
from hf_cot.evaluation.comparisons.estimator import paired_estimate
from hf_cot.evaluation.comparisons.origins import is_one_to_one, seed_pairs
from hf_cot.evaluation.comparisons.outputs import UNNAMED, Split
from hf_cot.evaluation.comparisons.pairing import NothingShared, Paired, Unpaired, names_questions
from hf_cot.evaluation.comparisons.sampled import ANSWERS, CHAINS, SOLVERS, Samples
from hf_cot.evaluation.scores import reported_ks
from hf_cot.evaluation.step_scores import FIRST_FAULT
from hf_cot.figures.differences import difference_figure
from hf_cot.figures.results import Result
from hf_cot.plugins.registry import TASKS
from hf_cot.store.fairness import unfairness
from hf_cot.store.scores import NOISY_LABELS, direct_split
from hf_cot.store.split_names import own_split

if TYPE_CHECKING:
    import pandas as pd

# The name of the split when two files are compared.
_OF_FILES = "test"
_BY_ORDER = "Not every row names its question, so the rows are paired by their order."


class _Match(NamedTuple):
    """A split as each seed of each arm has it."""

    name: str
    first: list[Split]
    second: list[Split]
    has_two_names: bool


def _splits(arm: Arm) -> dict[str, list[Split]]:
    """Those that every seed has."""
    names = [name for name in arm.seeds[0].splits if all(name in seed.splits for seed in arm.seeds)]
    require(names, f"The seeds of {arm.name} have no split in common. Name runs, evaluations or files, and no mixture.")
    return {name: [seed.splits[name] for seed in arm.seeds] for name in names}


def _is_second_mode(split: str, side: dict[str, list[Split]]) -> bool:
    """Whether it holds the direct scores of a side that also has those with the chain."""
    return any(split == direct_split(name) for name in side) and side[split][0].mode == "direct"


def _split_pairs(first: dict[str, list[Split]], second: dict[str, list[Split]]) -> Iterator[tuple[str, str]]:
    """A split with no namesake may ask another's questions, as a mixture's asks its part's.

    A test needs a test, and chains never stand under the name of direct scores.
    """
    yield from ((name, name) for name in first if name in second)
    for one, other in product(first, second):
        has_chains = "cot" in (first[one][0].mode, second[other][0].mode)
        if has_chains and (_is_second_mode(one, first) or _is_second_mode(other, second)):
            continue
        are_alike = UNNAMED in (one, other) or one.startswith("test") == other.startswith("test")
        if are_alike and (one not in second or other not in first):
            yield one, other


def _shared_name(one: str, other: str, of_one_side: set[str]) -> str:
    """A test is called ID or OOD only if it is that for both. Then the name that only one side has says the most."""
    return max(
        (one, other), key=lambda name: (name != UNNAMED, own_split(name) != name, name in of_one_side, len(name))
    )


def _listed(names: list[str]) -> str:
    return ", ".join(distinct(names))


class Comparison(Result):
    """Each difference is the second arm minus the first. `comparisons` is the number that are made together."""

    def __init__(self, first: Arm, second: Arm, comparisons: int = 1) -> None:
        self._pairs = seed_pairs(first.seeds, second.seeds)
        self.seeds_are_paired = is_one_to_one(self._pairs, first.seeds, second.seeds)
        if self.seeds_are_paired:
            second = Arm(second.name, [second.seeds[at] for _, at in self._pairs])
        self.arms, self.comparisons = (first, second), comparisons
        self.differences: list[Record] = []
        self.sampled: list[Record] = []
        """For each sampled split: where the curves of pass@k cross, and who solves how many questions."""
        self.notes: list[str] = []
        """What a reader must know before quoting it."""
        self.by_question: list[Record] = []
        self._by_sizes: set[str] = set()
        self._compare(_splits(first), _splits(second))
        self.notes = distinct([*self._notes_on_arms(), *self.notes])

    def _compare(self, first: dict[str, list[Split]], second: dict[str, list[Split]]) -> None:
        compared: dict[str, tuple[str, str]] = {}
        faults = []
        for one, other in _split_pairs(first, second):
            name = _shared_name(one, other, first.keys() ^ second.keys())
            name = f"{one} and {other}" if name in compared else name or _OF_FILES
            has_two_names = one != other and UNNAMED not in (one, other)
            try:
                self._add(_Match(name, first[one], second[other], has_two_names))
            except Unpaired as error:
                faults.append(error)
                self.notes += [f"{name} is not compared. {error}"] if one == other else []
                continue
            compared[name] = one, other
            if has_two_names:
                self.notes.append(f"The first's {one} is set against the second's {other}, which asks its questions.")
        if not compared:
            raise min(faults, key=lambda error: isinstance(error, NothingShared), default=NothingShared())
        for at, (side, own, others) in enumerate((("first", first, second), ("second", second, first))):
            used = {names[at] for names in compared.values()}
            if alone := [name for name in own if name not in used and name not in others]:
                self.notes.append(f"Only the {side} has {_listed(alone)}.")

    def _add(self, match: _Match) -> None:
        every = [*match.first, *match.second]
        task = next((TASKS.all()[split.task] for split in every if split.task in TASKS.all()), None)
        paired = Paired([split.whole for split in match.first], [split.whole for split in match.second], task)
        if match.has_two_names and not paired.is_one_test:
            raise Unpaired("The two have no test in common, but only a few questions. Evaluate both on one dataset.")
        self._add_rows(match.name, paired)
        self._add_questions(match.name, paired, self._add_samples(match.name, paired))
        if not names_questions([split.whole.asked for split in every]):
            require(
                _BY_ORDER not in self.notes, "A file fits several splits by its length. Give it a `question` column."
            )
            self.notes.append(_BY_ORDER)
        if any(paired.left_out):
            self.notes.append(
                f"{match.name}: only {paired.n:,} questions are shared, and the means are of those. "
                f"{paired.left_out[0]:,} more of the first and {paired.left_out[1]:,} of the second are left out."
            )
        for group in (group for group in every[0].groups if all(group in split.groups for split in every)):
            first, second = ([split.groups[group] for split in side] for side in (match.first, match.second))
            if group in every[0].by_sizes:
                self._by_sizes.add(f"{match.name}_{group}")
            try:
                self._add_rows(f"{match.name}_{group}", Paired(first, second, task))
            except Unpaired as error:
                self.notes.append(f"{match.name}_{group} is not compared. {error}")

    def _add_row(self, split: str, measure: str, values: tuple[np.ndarray, np.ndarray]) -> None:
        first, second = values
        if n := first.shape[1]:
            found = paired_estimate(first, second, self.comparisons, self.seeds_are_paired)._asdict()
            seeded = (arm for arm in self.arms if len(arm.seeds) > 1 or arm.seeds[0].has_seed)
            seeds = min((len(arm.seeds) for arm in seeded), default=1)
            self.differences.append({"split": split, "measure": measure, **found, "n": n, "seeds": seeds})

    def _add_rows(self, split: str, paired: Paired) -> None:
        for measure in paired.measures:
            self._add_row(split, measure, paired.values(measure))

    def _add_samples(self, split: str, paired: Paired) -> list[str] | None:
        """Gives who solves each question, if both arms have samples."""
        kinds = {kind: Samples(paired, kind) for kind in (ANSWERS, CHAINS)}
        for kind, samples in kinds.items():
            for k in reported_ks(samples.most) if samples.most else ():
                self._add_row(split, f"{kind}pass_at_{k}", samples.pass_rates(k))
        if not (answers := kinds[ANSWERS]).most:
            if any(part.draws for part in paired.parts):
                self.notes.append("Not both sides have samples, so there is no pass@k.")
            return None
        rates = [row for row in self.differences if row["split"] == split and row["measure"].startswith("pass_at_")]
        solvers = answers.solvers()
        counts = Counter(solvers)
        self.sampled.append(
            {"split": split, "samples": answers.most, **{name: counts[name] for name in SOLVERS.values()}}
            | {"crossings": [crossing._asdict() for crossing in answers.crossings()]}
            | {"crossing_is_shown": any(row["low"] > 0 for row in rates) and any(row["high"] < 0 for row in rates)}
        )
        return solvers

    def _add_questions(self, split: str, paired: Paired, solvers: list[str] | None) -> None:
        first, second = (arm.mean(0).tolist() for arm in paired.values("accuracy"))
        for at, asked in enumerate(paired.asked):
            row = {"split": split, "question": asked.question, "answer": asked.answer}
            row |= {"first": first[at], "second": second[at]}
            self.by_question.append(row | ({"solved_by": solvers[at]} if solvers else {}))

    def _notes_on_arms(self) -> Iterator[str]:
        named = zip(("first", "second"), self.arms, strict=True)
        single = [side for side, arm in named if len(arm.seeds) == 1 and arm.seeds[0].has_seed]
        if len(single) == 2:
            yield (
                "Each side has one seed, which cannot show how much seeds vary. The intervals and p cover the choice "
                "of questions alone, so they are about these two models, and not about their ways of training."
            )
        elif single:
            yield (
                f"The {single[0]} has one seed, which cannot show how much its seeds vary. The intervals and p take "
                "that model as it is."
            )
        if self._pairs and not self.seeds_are_paired:
            yield (
                "Some seeds of the two sides were made from the same run, but not each has one partner. So the seeds "
                "are taken as independent, and the intervals may be wider than they need be."
            )
        places = ({(seed.place.resolve(), split) for seed in arm.seeds for split in seed.splits} for arm in self.arms)
        if set.intersection(*places):
            yield "The same outputs are on both sides, which draws every difference towards 0."
        forms = [run.form.name for arm in self.arms if (run := arm.seeds[0].run)]
        if len(set(forms)) > 1:
            yield (
                "The first writes its chains in the form {}, and the second in {}. Whole chains and hops are judged "
                "against what each writes, so compare the answers.".format(*forms)
            )
        temperatures = [arm.seeds[0].settings.get("temperature") for arm in self.arms]
        if all(temperatures) and temperatures[0] != temperatures[1]:
            yield "The first was sampled at a temperature of {}, and the second at {}.".format(*temperatures)
        yield from (warning for arm in self.arms for seed in arm.seeds for warning in seed.warnings)
        for side, arm in zip(("first", "second"), self.arms, strict=True):
            for row in (row for seed in arm.seeds for row in seed.scores.rows if row.measure == NOISY_LABELS):
                yield f"On {row.split}, the {side}'s whole chains and hops are judged against corrupted labels."
        sides = zip(("the first", "the second"), self.arms, strict=True)
        runs = [(side, seed.run) for side, arm in sides for seed in arm.seeds if seed.run and seed.run.has_scores]
        yield from unfairness(runs)
        if lacking := self._not_compared():
            yield f"These are not compared, as the predictions do not give them by question: {_listed(lacking)}."

    def _not_compared(self) -> list[str]:
        """The groups and measures that both arms have a score for."""
        sheets = [seed.scores for arm in self.arms for seed in arm.seeds]
        done = {(row["split"], row["measure"]) for row in self.differences}
        return [
            row.measure if (row.part, "accuracy") in done else row.part
            for row in sheets[0].rows
            if row.measure.endswith(("accuracy", "_mean"))
            and (row.split, "accuracy") in done
            and (row.part, row.measure) not in done
            and all(sheet.get(row.part, row.measure) for sheet in sheets)
        ]

    def rows(self) -> list[Record]:
        return self.differences

    @property
    def listed(self) -> list[Record]:
        """Those that a terminal shows. The kinds of fault, and the groups of a task's several sizes, are too many."""
        rows = (row for row in self.differences if row["split"] not in self._by_sizes)
        return [row for row in rows if not row["measure"].startswith(FIRST_FAULT)]

    def questions(self) -> "pd.DataFrame":
        """A row for each shared question: each arm's share of right outputs and, with samples, who solves it."""
        import pandas as pd

        return pd.DataFrame(self.by_question)

    def record(self) -> Record:
        """What `--json` prints."""
        first, second = ({"name": arm.name, "seeds": len(arm.seeds)} for arm in self.arms)
        return {"first": first, "second": second} | {
            "seeds_are_paired": self.seeds_are_paired,
            "differences": self.differences,
            "sampled": self.sampled,
            "warnings": self.notes,
        }

    def plot(self, ax: Axes | None = None) -> Figure:
        """The difference in answer accuracy on each split, with its interval."""
        rows = {row["split"]: row for row in self.listed if row["measure"] == "accuracy"}
        return difference_figure(rows, "accuracy, second minus first", ax=ax)

    def __repr__(self) -> str:
        return f"Comparison({self.arms[0].name!r}, {self.arms[1].name!r})"

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
