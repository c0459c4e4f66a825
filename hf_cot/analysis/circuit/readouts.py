"""What the logit lens reads at each node, and the layer where each bridge entity resolves."""

from typing import Any

import numpy as np
import torch

from hf_cot.analysis.shared.subtasks import BATCH_TOKENS
from hf_cot.interp.tokens import batches
from hf_cot.interp.tracer import Tracer
from hf_cot.tasks.shared.subtasks import Subtask, flatten

# A bridge has resolved at the first layer where it is the top token for this share of the examples.
RESOLVED = 0.9

# piece -> part of the chain -> for each layer, the share of examples in which that part is the top token
Lens = dict[str, dict[str, list[float]]]


def read_lens(tracer: Tracer, subtask: Subtask, chains: list[Any]) -> Lens:
    """Each piece is read at its last token."""
    inputs = [subtask.pieces(chain) for chain in chains]
    names = list(inputs[0])
    top = np.empty((len(chains), tracer.layers + 1, len(names)), dtype=np.int64)
    for indices, ids in batches([flatten(pieces) for pieces in inputs], BATCH_TOKENS):
        ends = torch.tensor([[len(piece) for piece in inputs[index].values()] for index in indices]).cumsum(1) - 1
        for (_, layer), states in tracer.trace(ids).states.items():
            at_ends = states[torch.arange(len(ids))[:, None], ends]
            distinct, places = at_ends.flatten(0, 1).cpu().unique(dim=0, return_inverse=True)  # rows share openings
            top[indices, layer] = tracer.top_tokens(distinct)[places].view(ends.shape).numpy()

    each = list(map(subtask.parts, chains))
    parts = {part: [found[part] for found in each] for part in each[0]}
    return {
        name: {
            part: (top[:, :, index] == np.array(tokens)[:, None]).mean(0).tolist()
            for part, tokens in parts.items()
            if None not in tokens
        }
        for index, name in enumerate(names)
    }


def bridge_layers(subtask: Subtask, lens: Lens, examples: int) -> list[dict[str, Any]]:
    found = []
    for bridge, at in subtask.bridges(list(lens)):
        if not (shares := lens[at].get(bridge)):
            continue
        layer = next((layer for layer, value in enumerate(shares) if value >= RESOLVED), None)
        found.append({"bridge": bridge, "at": at, "layer": layer, "best_share": max(shares), "n": examples})
    return found
