"""From a run to the effect of each head in each subtask, as plain data."""

from collections.abc import Sequence
from itertools import combinations, islice
from random import Random
from typing import Any

import numpy as np
from tqdm import tqdm

from hf_cot.analysis.heads import HeadSettings
from hf_cot.analysis.shared.inputs import rows_by_length, usual_splits
from hf_cot.analysis.shared.pairs import as_prompts, deciding_tokens, differing_pairs
from hf_cot.analysis.shared.subtasks import BATCH_TOKENS, Subtasks
from hf_cot.core.blocks import Record
from hf_cot.evaluation.intervals import ratio_of_means, share
from hf_cot.evaluation.run import Run
from hf_cot.interp.heads import ablate_head_ids, head_count, patch_head_ids
from hf_cot.interp.lens import lens_ids
from hf_cot.interp.patterns import pattern_ids
from hf_cot.interp.tokens import EncodedPrompts
from hf_cot.interp.tracer import Tracer
from hf_cot.tasks.shared.subtasks import Subtask, flatten, piece_indices

Head = tuple[int, int]
# A piece that changes the prediction less often is not one that the subtask reads.
_CHANGED_SHARE = 0.2


def _effects(tracer: Tracer, subtask: Subtask, examples: list[Any], piece: str, rng: Random) -> dict[Head, Record]:
    """Of the fall in the logit difference when a piece changes, the share that each head passes on alone."""
    donors = (list(map(flatten, islice(subtask.donors(each, piece, rng), subtask.tries))) for each in examples)
    tried = [
        (flatten(subtask.pieces(each)), own, subtask.target(each)) for each, own in zip(examples, donors, strict=True)
    ]
    pairs = differing_pairs(tracer, tried)
    if len(pairs) < max(2, _CHANGED_SHARE * sum(bool(own) for _, own, _ in tried)):
        return {}
    prompts = as_prompts(pairs)
    grid = patch_head_ids(tracer, prompts, BATCH_TOKENS)
    on_donors = lens_ids(tracer, prompts.swapped(), BATCH_TOKENS).baseline_logit_diff
    whole, falls = grid.baseline_logit_diff - on_donors, grid.baseline_logit_diff[:, None, None] - grid.logit_diff
    heads = ((layer, head) for layer, head in np.argwhere(grid.rank[0] >= 0).tolist())
    return {head: ratio_of_means(falls[:, head[0], head[1]].tolist(), whole.tolist()) for head in heads}


def _attention(tracer: Tracer, subtask: Subtask, examples: list[Any], rows: Sequence[list[int]]) -> np.ndarray:
    """(layers, heads, pieces): the mean attention of the last position to each piece. `rows` may go past them."""
    total: Any = 0
    for start in range(0, len(examples), 16):
        part = slice(start, start + 16)
        weights = pattern_ids(tracer, rows[part]).weights[..., -1, :]
        for pieces, row, own in zip(map(subtask.pieces, examples[part]), rows[part], weights, strict=True):
            total = total + own[..., -len(row) :] @ np.eye(len(pieces))[piece_indices(pieces, len(row))]
    return total / len(examples)


def _record(tracer: Tracer, subtask: Subtask, reached: list[Any], right: list[Any], settings: HeadSettings) -> Record:
    accuracy, examples = share(len(right), len(reached)), right[: settings.examples]
    record = {"target": subtask.target_name, "accuracy": accuracy, "heads": [], "named": []}
    if len(right) < 2 or accuracy["share"] < settings.min_accuracy:
        return record | {"reason": f"the model is right on only {len(right):,} of {len(reached):,} examples"}
    pieces = list(subtask.pieces(examples[0]))
    effects = {
        piece: found
        for piece in filter(subtask.is_changeable, pieces)
        if (found := _effects(tracer, subtask, examples, piece, Random(f"{settings.seed} {subtask.hop} {piece}")))
    }
    if not effects:
        return record | {"reason": "no piece of the input changes the prediction"}
    rows, targets = zip(*deciding_tokens(subtask, examples), strict=True)
    ranks = ablate_head_ids(tracer, EncodedPrompts(rows, targets), rows, BATCH_TOKENS).rank
    attention, heads = _attention(tracer, subtask, examples, rows), []
    for layer, head in next(iter(effects.values())):
        by_piece = {piece: found[layer, head] for piece, found in effects.items()}
        heads.append(
            {
                "name": f"{layer}.{head}",
                "layer": layer,
                "head": head,
                "effect": max(by_piece.values(), key=lambda effect: abs(effect["share"])),
                "by_piece": by_piece,
                "carries": [
                    piece
                    for piece, effect in by_piece.items()
                    if effect["low"] > settings.threshold or effect["high"] < -settings.threshold
                ],
                "accuracy_when_ablated": share(int((ranks[:, layer, head] == 0).sum()), len(rows)),
                "attends_to": pieces[attention[layer, head].argmax()],
                "attention": float(attention[layer, head].max()),
            }
        )
    named = [head["name"] for head in heads if head["carries"]]
    return record | {"heads": heads, "named": named, "reason": None if named else "no single head has a clear effect"}


def _overlap(first: Record, second: Record) -> Record:
    """Null where either subtask was not measured."""
    sets, are_measured = (set(first["named"]), set(second["named"])), first["heads"] and second["heads"]
    both, either = (
        [head["name"] for head in first["heads"] if head["name"] in names]
        for names in (sets[0] & sets[1], sets[0] | sets[1])
    )
    effects = [[head["effect"]["share"] for head in each["heads"]] for each in (first, second)]
    vary = are_measured and all(len(set(values)) > 1 for values in effects)
    return {
        "both": both,
        "only_one": [name for name in either if name not in both] if are_measured else [],
        "overlap": len(both) / len(either) if are_measured and either else None,
        "correlation": float(np.corrcoef(effects)[0, 1]) if vary else None,
    }


def find_heads(run: Run, settings: HeadSettings) -> Record:
    groups = rows_by_length(run.chains, settings.split or usual_splits(run.chains))
    subtasks = Subtasks(run)
    shape = [subtasks.tracer.layers, head_count(subtasks.tracer)]
    found = {
        name: [_record(subtasks.tracer, *each, settings) for each in subtasks.walk(rows, settings.seed)]
        for name, rows in tqdm(groups.items(), desc="Patching heads", unit="split", delay=5)
    }
    # Subtasks are compared where they write the same part of the chain.
    overlap = [
        {"splits": [one, other], "stage": number, **_overlap(first, second)}
        for one, other in combinations(found, 2)
        for number, first in enumerate(found[one], 1)
        for second in found[other]
        if first["target"] == second["target"]
    ]
    return {"shape": shape, "splits": found, "overlap": overlap}
