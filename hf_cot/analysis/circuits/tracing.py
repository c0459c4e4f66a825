"""How often a donor's state flips a right prediction: at each node, and along each connection.

A node is the residual state of one piece at one layer. A connection carries a donor's state from one node to a node of
the next measured layer, and nowhere else.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from hf_cot.analysis.circuits.stages import Pieces
from hf_cot.analysis.tokens import batches, stack_rows
from hf_cot.analysis.tracer import Patch, Trace, Tracer

BATCH_TOKENS = 2048

# (layer, index of the piece)
Node = tuple[int, int]


@dataclass
class Flips:
    examples: int = 0
    nodes: Counter[Node] = field(default_factory=Counter)
    connections: Counter[tuple[Node, Node]] = field(default_factory=Counter)


def flatten(pieces: Pieces) -> list[int]:
    return [token for ids in pieces.values() for token in ids]


def piece_indices(pieces: Pieces) -> list[int]:
    """For each position, the index of its piece."""
    return [index for index, ids in enumerate(pieces.values()) for _ in ids]


def _flips(tracer: Tracer, trace: Trace, targets: Tensor, layer: int, where: Tensor, values: Tensor) -> int:
    """In how many rows the top token is no longer the target, once `values` replace the state `where` holds."""
    # A state that is the row's own, or that nothing reads, cannot flip it.
    changed = (values != trace.states["residual", layer]).any(-1).cpu() & where
    rows = (changed[:, -1] if layer == tracer.layers else changed.any(1)).nonzero()[:, 0]
    if not len(rows):
        return 0
    final = tracer.rerun(trace, rows, [Patch(layer, where[rows], values[rows])], last_only=True)
    return int((tracer.score(final, targets[rows]).rank != 0).sum())


def count_flips(tracer: Tracer, examples: list[tuple[Pieces, Pieces, int]], changed: int, layers: list[int]) -> Flips:
    """Each example is an input, a donor that differs in the piece at index `changed`, and the target."""
    flips = Flips(len(examples))
    rows, donors = [flatten(own) for own, _, _ in examples], [flatten(other) for _, other, _ in examples]
    for indices, ids in batches(rows, BATCH_TOKENS):
        trace, donor = tracer.trace(ids, reusable=True), tracer.trace(stack_rows(donors, indices))
        targets = torch.tensor([examples[index][2] for index in indices])
        owners = torch.tensor([piece_indices(examples[index][0]) for index in indices])
        pieces, every_row = range(changed, int(owners.max()) + 1), torch.arange(len(ids))  # earlier ones are the same
        for layer in layers:
            for piece in pieces:
                given = donor.states["residual", layer]
                flips.nodes[layer, piece] += _flips(tracer, trace, targets, layer, owners == piece, given)
        for below, above in pairwise(layers):
            for source in pieces[:1] if below == 0 else pieces:
                patch = Patch(below, owners == source, donor.states["residual", below])
                arrived = tracer.rerun(trace, every_row, [patch], layer=above)
                for piece in range(source, pieces.stop):
                    count = _flips(tracer, trace, targets, above, owners == piece, arrived)
                    flips.connections[(below, source), (above, piece)] += count
    return flips
