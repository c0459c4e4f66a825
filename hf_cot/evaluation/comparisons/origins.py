"""The runs that a run was made from, and which seeds of two arms were made from the same."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hf_cot.evaluation.comparisons.outputs import Outputs
from hf_cot.plugins.builds import teachers_of
from hf_cot.store.runs import RECORD, RunRecord

DATASET = "the dataset"


class Earlier(NamedTuple):
    run: RunRecord
    part: str
    """The folder inside it that was used, such as a checkpoint or an audit's dataset. Empty for its final model."""


def _run_around(path: Path) -> Earlier | None:
    for folder, part in ((path, ""), (path.parent, path.name)):
        if (folder / RECORD).is_file():
            return Earlier(RunRecord.open(folder), part)
    return None


def earlier_runs(run: RunRecord, later: Sequence[str]) -> dict[str, Earlier]:
    """Those that can still be found, by what names them: `init_from`, a flag of its method, or its dataset.

    `later` has the ids of the runs that were made from this one. One of them may have replaced an earlier run.
    """
    found = {}
    for name in ("init_from", *run.dataset["method_flags"]):
        if isinstance(value := run.settings.get(name), str) and (path := Path(value)).is_absolute():
            beside = run.folder.absolute().parent / path.name  # a study may have been moved as a whole
            found[name] = _run_around(path if path.exists() else beside)
    if rows := run.dataset["source"]["path"]:
        found[DATASET] = _run_around((run.folder / rows).resolve())
    return {name: earlier for name, earlier in found.items() if earlier and earlier.run.id not in (run.id, *later)}


def _origins(run: RunRecord, later: Sequence[str] = ()) -> Iterator[str]:
    """What names the run, its rows, their teachers and its first weights, and the same for each earlier run."""
    yield from filter(None, (run.id, run.dataset["source"]["fingerprint"], run.settings.get("init_weights")))
    yield from (teacher["run"]["id"] for teacher in teachers_of(run.dataset["build"]) if teacher["run"])
    for earlier, _ in earlier_runs(run, later).values():
        yield from _origins(earlier, (*later, run.id))


def _own_origins(seeds: Sequence[Outputs]) -> list[set[str]]:
    """For each seed, those that no other seed of its arm has."""
    found = [
        {seed.model, f"{seed.model}, shots {seed.shot_seed}", *(_origins(seed.run) if seed.run else ())}
        for seed in seeds
    ]
    counts = Counter(origin for origins in found for origin in origins)
    return [{origin for origin in origins if counts[origin] == 1} for origins in found]


def seed_pairs(first: Sequence[Outputs], second: Sequence[Outputs]) -> list[tuple[int, int]]:
    """The places of the seeds that share an origin, in the first arm's order. A lone seed is paired with none."""
    if min(len(first), len(second)) == 1:
        return []
    ones, others = _own_origins(first), _own_origins(second)
    return [(at, to) for at, one in enumerate(ones) for to, other in enumerate(others) if one & other]


def is_one_to_one(pairs: Sequence[tuple[int, int]], first: Sequence[Outputs], second: Sequence[Outputs]) -> bool:
    """Whether each seed of both arms is in exactly one of the pairs."""
    ones, others = {at for at, _ in pairs}, {to for _, to in pairs}
    return len(pairs) == len(ones) == len(others) == len(first) == len(second)
