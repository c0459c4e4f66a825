"""How often a donor's state flips a right prediction: at each node, and along each connection.

A node is the residual state of one piece at one layer. A connection carries a donor's state from one node to a node of
the next measured layer, and nowhere else.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hf_cot.analysis.shared.stages import BATCH_TOKENS
from hf_cot.interp.tokens import batches, stack_rows
from hf_cot.interp.tracer import Patch, Trace, Tracer
from hf_cot.tasks.shared.stages import Pieces, flatten

# (layer, index of the piece)
Node = tuple[int, int]
# An input, a donor that differs in one piece, and the tokens that the model should write.
Example = tuple[Pieces, Pieces, list[int]]


@dataclass
class Flips:
    examples: int
    layers: list[int]
    nodes: Counter[Node] = field(default_factory=Counter)
    connections: Counter[tuple[Node, Node]] = field(default_factory=Counter)


def _owners(pieces: Pieces, length: int) -> list[int]:
    """For each position, the index of its piece. A target's own earlier tokens go with the last."""
    owners = [index for index, ids in enumerate(pieces.values()) for _ in ids]
    return owners + [len(pieces) - 1] * (length - len(owners))


def _flips(tracer: Tracer, trace: Trace, targets: Tensor, layer: int, where: Tensor, values: Tensor) -> int:
    """In how many rows a top token is no longer the target, once `values` replace the state `where` holds.

    `targets` are for the last positions, with -1 before a row's own.
    """
    # A state that is the row's own, or that nothing reads, cannot flip it.
    changed, width = (values != trace.states["residual", layer]).any(-1).cpu() & where, targets.shape[1]
    rows = (changed[:, -width:] if layer == tracer.layers and not tracer.feeds_back else changed).any(1).nonzero()[:, 0]
    if not len(rows):
        return 0
    final = tracer.rerun(trace, rows, [Patch(layer, where[rows], values[rows])], last_only=width == 1)
    ranks = tracer.score(final[:, None] if width == 1 else final[:, -width:], targets[rows].clamp(min=0)).rank
    return int(((ranks != 0) & (targets[rows] >= 0)).any(1).sum())


def count_flips(tracer: Tracer, examples: list[Example], changed: int, layers: list[int]) -> Flips:
    """`changed` is the index of the piece in which the donors differ."""
    flips = Flips(len(examples), layers)
    rows = [flatten(pieces) + target[:-1] for pieces, _, target in examples]
    donors = [flatten(donor) + target[:-1] for _, donor, target in examples]
    for indices, ids in batches(rows, BATCH_TOKENS):
        trace, donor = tracer.trace(ids, reusable=True), tracer.trace(stack_rows(donors, indices))
        wanted = [torch.tensor(examples[index][2]) for index in indices]
        targets = pad_sequence(wanted, batch_first=True, padding_value=-1, padding_side="left")
        owners = torch.tensor([_owners(examples[index][0], ids.shape[1]) for index in indices])
        pieces, every_row = range(changed, int(owners.max()) + 1), torch.arange(len(ids))  # earlier ones are the same
        for layer in layers:
            for piece in pieces:
                given = donor.states["residual", layer]
                flips.nodes[layer, piece] += _flips(tracer, trace, targets, layer, owners == piece, given)
        for below, above in pairwise(layers):
            for source in pieces[:1] if below == 0 and not tracer.feeds_back else pieces:
                patch = Patch(below, owners == source, donor.states["residual", below])
                arrived = tracer.rerun(trace, every_row, [patch], layer=above)
                for piece in range(source, pieces.stop):
                    count = _flips(tracer, trace, targets, above, owners == piece, arrived)
                    flips.connections[(below, source), (above, piece)] += count
    return flips
