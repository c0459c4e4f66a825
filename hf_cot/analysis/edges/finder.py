"""From a run to each subtask's circuit of edges, and what that scores alone, as plain data."""

from dataclasses import replace
from random import Random
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from hf_cot.analysis.edges import RANDOM, EdgeSettings
from hf_cot.analysis.shared.inputs import rows_by_length, usual_splits
from hf_cot.analysis.shared.pairs import Pair, as_prompts, deciding_tokens
from hf_cot.analysis.shared.subtasks import Subtasks, writes
from hf_cot.core.blocks import Record
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.interp.edges.attribution import Edges, check_steps, target_pairs
from hf_cot.interp.edges.graph import EdgeGraph
from hf_cot.tasks.shared.subtasks import Subtask

_DONORS_TRIED = 50
# The sizes that are run grow by this factor.
_GROWTH = 1.3


def _pairs(subtask: Subtask, examples: list[Any], rng: Random) -> list[Pair]:
    """A donor is another question of the split with as many tokens, whose target starts with another token."""
    asked = deciding_tokens(subtask, examples)
    pairs = []
    for row, target in asked:
        others = rng.sample(asked, min(len(asked), _DONORS_TRIED))
        pairs += [
            Pair(row, donor, target, rival) for donor, rival in others if len(donor) == len(row) and rival != target
        ][:1]
    return pairs


def _curve(edges: Edges, pairs: list[Pair], sizes: list[int]) -> list[Record]:
    """How often the circuit of each size, run alone, has the target as its top token."""
    targets = torch.tensor([pair.target for pair in pairs])

    def is_right(logits: Tensor, indices: list[int]) -> Tensor:
        return logits.argmax(-1).cpu() == targets[indices]

    right = target_pairs(edges.pairs.graph, as_prompts(pairs)).run([edges.circuit(size) for size in sizes], is_right)
    return [share(int(count), len(pairs)) for count in right.sum(1)]


def _record(graph: EdgeGraph, by_split: dict[str, list[Pair]], settings: EdgeSettings) -> Record:
    """Half of the first split's rows find the circuit, so that none that it is run on had a part in that."""
    (first, pairs), *others = by_split.items()
    half = pairs[: len(pairs) // 2][: settings.examples]
    is_right = writes(graph.tracer, [(pair.row, [pair.target]) for pair in half])
    finding = [pair for pair, right in zip(half, is_right, strict=True) if right]
    if not half:
        return {"reason": f"the rows of {first} have no donors with another target", "curves": {}}
    if not finding:
        return {
            "reason": f"the model is right on none of the {len(half):,} rows of {first} that have a donor",
            "curves": {},
        }
    measured = target_pairs(graph, as_prompts(finding))
    edges = Edges(measured, measured.scores(settings.steps))
    sizes = sorted({0, len(edges), *(size for power in range(100) if (size := round(_GROWTH**power)) < len(edges))})
    reached = zip(sizes, _curve(edges, finding, sizes), strict=True)
    size = next((size for size, right in reached if right["share"] >= settings.keep), len(edges))
    tests = {first: pairs[len(half) :], **dict(others)}
    curves = {split: _curve(edges, own[: settings.examples], sizes) for split, own in tests.items() if own}
    at_random = torch.rand(edges.scores.shape, generator=torch.Generator().manual_seed(settings.seed % 2**64))
    curves[RANDOM] = _curve(replace(edges, scores=at_random), tests[first][: settings.examples], sizes)
    return {"size": size, "circuit": edges.rows(size), "sizes": sizes, "curves": curves, "found_with": len(finding)}


def find_edges(run: Run, settings: EdgeSettings) -> Record:
    check_steps(settings.steps)
    groups = rows_by_length(run.chains, settings.split or usual_splits(run.chains))
    subtasks = Subtasks(run)
    graph, first = EdgeGraph(subtasks.tracer), next(iter(groups))
    # By what a subtask writes, and then by split. The first split's subtasks are the ones that are traced.
    pairs: dict[str, dict[str, list[Pair]]] = {}
    for split, rows in groups.items():
        rng = Random(f"{settings.seed} {split}")
        examples, own = subtasks.of(rng.sample(rows, min(len(rows), 2 * settings.examples)))
        for subtask in (subtask for subtask in own if split == first or subtask.target_name in pairs):
            pairs.setdefault(subtask.target_name, {})[split] = _pairs(subtask, examples, rng)
    found = [
        {"target": target, **_record(graph, by_split, settings)}
        for target, by_split in tqdm(pairs.items(), desc="Attributing", unit="stage", delay=5)
    ]
    return {"found_on": first, "edges": int(graph.exists.sum()), "stages": found}
