"""The mask test (section 4): is e3 there at the mask of `e1 r1 r2 [mask]`, with no bridge written?

The paper gives no code. Here the mask is the unknown token, which no training row holds, and it stands where the
bridge would. A model that was not trained with loops is also read with its blocks run twice.
"""

from typing import Any

import numpy as np

from hf_cot.analysis.facts import Path, paths_of
from hf_cot.analysis.lens import lens_ids
from hf_cot.analysis.shares import share
from hf_cot.analysis.subject import Subject
from hf_cot.analysis.tracer import Tracer
from hf_cot.errors import require
from hf_cot.models import tuned_gpt2
from hf_cot.models.looped import run_twice


def _reading(subject: Subject, tracer: Tracer, paths: list[Path], masked: bool) -> dict[str, Any]:
    reader = subject.reader
    bridges, answers = (np.array([reader.entity_token(path.entities[hop]) for path in paths]) for hop in (1, 2))
    last = [subject.tokenizer.unk_token_id] * len(paths) if masked else bridges.tolist()
    rows = [[*reader.ids(path.entities[0], path.relations, ()), token] for path, token in zip(paths, last, strict=True)]
    top = lens_ids(tracer, rows, answers.tolist()).token_ids[:, :, -1]
    return {
        name: share(int((top[:, -1] == tokens).sum()), len(paths))
        | {"by_layer": (top == tokens[:, None]).mean(0).tolist()}
        for name, tokens in (("e3", answers), ("e2", bridges))
    }


def mask_test(subject: Subject) -> dict[str, Any]:
    """For each split and reading, how often e3 and e2 are the top token at the last position."""
    entities, loops = len(subject.symbols("mask").entities), subject.run.settings.get("n_loops", 1)
    require(subject.cot, "The mask stands where a bridge would, and a direct model writes none. Use a CoT run.")
    tracer = Tracer(subject.model)
    readings = {"mask": (tracer, True)}
    if loops == 1 and tuned_gpt2.supports(subject.model):
        readings["mask, blocks run twice"] = Tracer(run_twice(subject.model)), True
    readings["true bridge (control)"] = tracer, False
    found = {}
    for split in ("test_id", "test_ood"):
        paths = [path for path in paths_of(subject.data.splits[split]) if len(path.relations) == 2]
        require(paths, f"The mask test is on two hops, and {split} has none. Name a --dataset with --test-hops 2.")
        found[split] = {name: _reading(subject, model, paths, masked) for name, (model, masked) in readings.items()}
    return subject.header() | {"trained_loops": loops, "chance": 1 / entities, "splits": found}
