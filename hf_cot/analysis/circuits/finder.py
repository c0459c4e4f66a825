"""From a model and its graph to a pruned circuit for each split and stage, as plain data."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any

from tqdm import tqdm

from hf_cot.analysis.circuits.readouts import RESOLVED, bridge_layers, read_lens
from hf_cot.analysis.circuits.stages import Stage, is_changeable, stages_of
from hf_cot.analysis.circuits.tracing import BATCH_TOKENS, Flips, count_flips, flatten
from hf_cot.analysis.facts import Path, paths_by_length
from hf_cot.analysis.lens import next_tokens
from hf_cot.analysis.shares import share
from hf_cot.analysis.subject import Subject
from hf_cot.analysis.tracer import Tracer
from hf_cot.errors import require


@dataclass(frozen=True)
class CircuitSettings:
    examples: int = 300
    threshold: float = 0.2
    """A node or connection is kept when the lower end of its strength's 95% interval is above this."""

    min_accuracy: float = 0.5
    """A stage that is right less often than this has no circuit."""

    layer_step: int | None = None
    """Measure every so many layers. By default every one, or eight steps in a model of more than twelve."""

    seed: int = 0

    def __post_init__(self) -> None:
        require(0 < self.threshold < 1, f"--threshold is {self.threshold:g}. Choose a share above 0 and below 1.")
        require(0 <= self.min_accuracy <= 1, f"--min-accuracy is {self.min_accuracy:g}. Choose from 0 to 1.")

    def layers(self, count: int) -> list[int]:
        return [*range(0, count, self.layer_step or (1 if count <= 12 else math.ceil(count / 8))), count]


def _verdict(strength: dict[str, Any], threshold: float) -> str:
    if strength["n"] == 0:
        return "no donor"
    return "yes" if strength["low"] > threshold else "no" if strength["high"] <= threshold else "unclear"


def _strength(counts: dict[str, tuple[int, int]], threshold: float) -> dict[str, Any]:
    """From the flips and examples for each changed piece that can reach a place. The strongest decides."""
    by_changed = {name: share(*count) for name, count in counts.items()}
    verdicts = {_verdict(strength, threshold) for strength in by_changed.values()}
    # A place is pruned only if every change was measured: the one with no donor might have shown an effect.
    verdict = next((name for name in ("yes", "no donor", "unclear", "no") if name in verdicts), "no donor")
    measured = [strength["share"] for strength in by_changed.values() if strength["n"]]
    status = {"yes": "kept", "no": "pruned"}.get(verdict, verdict)
    return {"status": status, "strength": max(measured, default=None), "by_changed": by_changed}


def _circuit(names: list[str], flips: dict[str, Flips], layers: list[int], threshold: float) -> dict[str, Any]:
    def reaching(layer: int, piece: int) -> list[str]:
        """An embedding changes only with its own token, and a later state with any token up to it."""
        return [name for name in names[piece if layer == 0 else 0 : piece + 1] if name in flips]

    nodes = {
        (layer, piece): _strength({c: (flips[c].nodes[layer, piece], flips[c].examples) for c in changed}, threshold)
        for layer in layers
        for piece in range(len(names))
        if (changed := reaching(layer, piece))
    }
    connections = []
    for below, above in pairwise(layers):
        for source, piece in ((s, p) for s in range(len(names)) for p in range(s, len(names)) if (below, s) in nodes):
            ends = (below, source), (above, piece)
            counts = {c: (flips[c].connections[ends], flips[c].examples) for c in reaching(below, source)}
            measured = _strength(counts, threshold)
            if measured["status"] == "kept" and any(nodes[end]["status"] != "kept" for end in ends):
                measured["status"] = "unclear"
            connections.append({"from": [below, names[source]], "to": [above, names[piece]], **measured})
    listed = [{"layer": layer, "at": names[piece], **measured} for (layer, piece), measured in nodes.items()]
    return {"nodes": listed, "connections": connections}


def _stage(
    tracer: Tracer,
    stage: Stage,
    reached: list[Path],
    right: list[Path],
    settings: CircuitSettings,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    accuracy = share(len(right), len(reached))
    record = {"target": f"e{stage.hop + 1}", "accuracy": accuracy, "found": False, "reason": None, "pieces": []}
    record |= {"inputs": {}, "depends_on": [], "nodes": [], "connections": [], "lens": {}, "bridges": []}
    if not reached:
        return record | {"reason": "no chain gets this far"}
    hops, sample = len(reached[0].relations), reached[: settings.examples]
    names, lens = list(stage.pieces(reached[0])), read_lens(tracer, stage, sample)
    record |= {"pieces": names, "lens": lens, "bridges": bridge_layers(stage, hops, lens, len(sample))}
    if not right or accuracy["share"] < settings.min_accuracy:
        return record | {"reason": f"the model is right on only {accuracy['share']:.1%} of {len(reached):,} examples"}

    layers, flips, inputs = settings.layers(tracer.layers), {}, {}
    for name in filter(is_changeable, names):
        announce(name)
        rng = Random(f"{settings.seed} {stage.hop} {name}")
        pairs = ((path, stage.donor(path, name, rng)) for path in right[: settings.examples])
        examples = [(stage.pieces(path), donor, stage.target(path)) for path, donor in pairs if donor]
        flips[name] = count_flips(tracer, examples, names.index(name), layers)
        strength = share(flips[name].nodes[0, names.index(name)], len(examples))
        inputs[name] = {
            "donor_target": "another" if stage.bears_on_target(name, names) else "the same",
            "no_donor": min(len(right), settings.examples) - len(examples),
            "depends": _verdict(strength, settings.threshold),
            **strength,
        }
    depends_on = [name for name, measured in inputs.items() if measured["depends"] == "yes"]
    record |= {"inputs": inputs, "depends_on": depends_on, **_circuit(names, flips, layers, settings.threshold)}
    return record | {"found": bool(depends_on), "reason": None if depends_on else "no input has a clear effect"}


def _right(tracer: Tracer, stage: Stage, paths: list[Path]) -> list[Path]:
    """Those for which greedy decoding gives the stage's entity, and whatever it has to copy first."""
    asked = [
        (path, ids, token)
        for path in paths
        for ids, token in (*stage.copies(path), (flatten(stage.pieces(path)), stage.target(path)))
    ]
    top = next_tokens(tracer, [ids for _, ids, _ in asked], batch_tokens=BATCH_TOKENS) if asked else []
    wrong = {path for (path, _, token), given in zip(asked, top, strict=True) if given != token}
    return [path for path in paths if path not in wrong]


def _announce(bar: Any, split: str, stage: Stage, changed: str) -> None:
    """In a pretrained model, one split takes minutes."""
    bar.set_postfix_str(f"{split}: changing {changed} for e{stage.hop + 1}", refresh=False)
    bar.update(0)


def find_circuits(subject: Subject, settings: CircuitSettings, splits: list[str] | None = None) -> dict[str, Any]:
    tracer = Tracer(subject.model)
    usual = ("train_sample", "test_id", "test_ood") if "test_ood" in subject.data.splits else ("train", "test")
    groups = paths_by_length(subject.data, splits or [name for name in usual if name in subject.data.splits])
    found: dict[str, list[dict[str, Any]]] = {}
    bar = tqdm(groups.items(), desc="Tracing", unit="split", delay=5, miniters=0, smoothing=0)
    for name, paths in bar:
        reached, found[name] = Random(settings.seed).sample(paths, len(paths)), []
        for stage in stages_of(subject.reader, len(paths[0].relations), subject.cot):
            # Only chains that are right so far go on, so a bridge in the input is the one that the model wrote.
            right = _right(tracer, stage, reached)
            found[name].append(_stage(tracer, stage, reached, right, settings, partial(_announce, bar, name, stage)))
            reached = right
    rules = asdict(settings) | {"resolved_share": RESOLVED}
    return subject.header() | {"settings": rules, "layers": settings.layers(tracer.layers), "splits": found}
