"""What the logit lens reads at each node, and the layer where each bridge entity resolves."""

from typing import Any

import numpy as np
import torch

from hf_cot.analysis.circuits.stages import Stage
from hf_cot.analysis.circuits.tracing import BATCH_TOKENS, flatten
from hf_cot.analysis.facts import Path
from hf_cot.analysis.tokens import batches
from hf_cot.analysis.tracer import Tracer

# A bridge has resolved at the first layer where it is the top token for this share of the examples.
RESOLVED = 0.9

# piece -> part of the chain -> for each layer, the share of examples in which that part is the top token
Lens = dict[str, dict[str, list[float]]]


def read_lens(tracer: Tracer, stage: Stage, paths: list[Path]) -> Lens:
    """Each piece is read at its last token."""
    inputs = [stage.pieces(path) for path in paths]
    names = list(inputs[0])
    top = np.empty((len(paths), tracer.layers + 1, len(names)), dtype=np.int64)
    for indices, ids in batches([flatten(pieces) for pieces in inputs], BATCH_TOKENS):
        ends = torch.tensor([[len(piece) for piece in inputs[index].values()] for index in indices]).cumsum(1) - 1
        for (_, layer), states in tracer.trace(ids).states.items():
            at_ends = states[torch.arange(len(ids))[:, None], ends]
            top[indices, layer] = tracer.score(at_ends, torch.tensor(0)).token_ids.numpy()

    reader, hops = stage.reader, len(paths[0].relations)
    parts: dict[str, list[Any]] = {
        f"e{i + 1}": [reader.entity_token(p.entities[i]) for p in paths] for i in range(hops + 1)
    }
    parts |= {f"r{i + 1}": [reader.relation_token(path.relations[i]) for path in paths] for i in range(hops)}
    return {
        name: {
            part: (top[:, :, index] == np.array(tokens)[:, None]).mean(0).tolist()
            for part, tokens in parts.items()
            if None not in tokens
        }
        for index, name in enumerate(names)
    }


def bridge_layers(stage: Stage, hops: int, lens: Lens, examples: int) -> list[dict[str, Any]]:
    """In the question, every bridge at each piece from which it can be known. After it, the one being written."""
    names, found = list(lens), []
    for hop in range(1, hops):
        if stage.written == 0:
            places = names[max(names.index(name) for name in ("e1", *(f"r{i + 1}" for i in range(hop)))) :]
        else:
            places = names[-1:] if hop == stage.hop else []
        for name in places:
            shares = lens[name][f"e{hop + 1}"]
            layer = next((layer for layer, value in enumerate(shares) if value >= RESOLVED), None)
            found.append(
                {"bridge": f"e{hop + 1}", "at": name, "layer": layer, "best_share": max(shares), "n": examples}
            )
    return found
