"""From a model and its rows to a pruned circuit for each split and subtask, as plain data."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement, islice, pairwise, product
from random import Random
from typing import Any

from tqdm import tqdm

from hf_cot.analysis.circuit import CircuitSettings
from hf_cot.analysis.circuit.readouts import RESOLVED, bridge_layers, read_lens
from hf_cot.analysis.circuit.tracing import Contrast, ContrastBatches, Flips, count_flips, donor_flips
from hf_cot.analysis.shared.added_tokens import is_added
from hf_cot.analysis.shared.inputs import rows_by_length, usual_splits
from hf_cot.analysis.shared.subtasks import Subtasks, writes
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.interp.tracer import Tracer
from hf_cot.models.merging import merge_into_blocks
from hf_cot.plugins.method import DEFAULT_METHOD
from hf_cot.plugins.settings import as_record
from hf_cot.tasks.shared.subtasks import Subtask, flatten

_LARGE = 10_000_000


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


class _Circuit:
    """A subtask's nodes and connections, from the flips for each changed piece."""

    def __init__(self, names: list[str], flips: dict[str, Flips], layers: list[int], threshold: float, fed: list[int]):
        self.names, self.flips, self.layers, self.threshold, self.fed = names, flips, layers, threshold, fed
        self.nodes = {
            (layer, at): _strength({c: (flips[c].nodes[layer, at], flips[c].examples) for c in changed}, threshold)
            for layer, at in product(layers, range(len(names)))
            if (changed := self._reaching(layer, at, layer))
        }
        self.kept = {node for node, measured in self.nodes.items() if measured["status"] == "kept"}

    def _reaching(self, layer: int, piece: int, up_to: int) -> list[str]:
        """An embedding changes only with its own token, and any other state with any token up to it."""
        names = self.names[piece if layer == 0 and piece not in self.fed else 0 : piece + 1]
        return [name for name in names if name in self.flips and up_to in self.flips[name].layers]

    def record(self, all_connections: bool) -> dict[str, Any]:
        names, flips, connections = self.names, self.flips, []
        for below, above in pairwise(self.layers):
            for source, piece in combinations_with_replacement(range(len(names)), 2):
                ends, changed = ((below, source), (above, piece)), self._reaching(below, source, above)
                if not changed or not (all_connections or self.kept.issuperset(ends)):
                    continue
                measured = _strength(
                    {c: (flips[c].connections[ends], flips[c].examples) for c in changed}, self.threshold
                )
                if measured["status"] == "kept" and not self.kept.issuperset(ends):
                    measured["status"] = "unclear"
                connections.append({"from": [below, names[source]], "to": [above, names[piece]], **measured})
        # A latent's input is made from one state alone, so the way there carries all that the input does.
        for at in (at for at in self.fed if (0, at) in self.nodes):
            connections.append({"from": [self.layers[-1], names[at - 1]], "to": [0, names[at]], **self.nodes[0, at]})
        listed = [{"layer": layer, "at": names[at], **measured} for (layer, at), measured in self.nodes.items()]
        return {"nodes": listed, "connections": connections}


def _with_donors(tracer: Tracer, subtask: Subtask, chains: list[Any], name: str, rng: Random) -> list[Contrast]:
    """Of the donors tried for a chain, the first that changes what the model writes or, if none does, the first."""
    tried = [(chain, list(islice(subtask.donors(chain, name, rng), subtask.tries))) for chain in chains]
    asked = [(flatten(donor), subtask.target(chain)) for chain, donors in tried for donor in donors]
    unchanged = iter(writes(tracer, asked) if subtask.tries > 1 else [True] * len(asked))
    ranked = [(chain, sorted(donors, key=lambda _: next(unchanged))) for chain, donors in tried]
    return [(subtask.pieces(chain), donors[0], subtask.target(chain)) for chain, donors in ranked if donors]


def _record(
    tracer: Tracer,
    subtask: Subtask,
    reached: list[Any],
    right: list[Any],
    settings: CircuitSettings,
    announce: Callable,
) -> dict[str, Any]:
    accuracy = share(len(right), len(reached))
    record = {"target": subtask.target_name, "accuracy": accuracy, "found": False, "reason": None, "pieces": []}
    record |= {"inputs": {}, "depends_on": [], "nodes": [], "connections": [], "lens": {}, "bridges": []}
    if not reached:
        return record | {"reason": "no chain gets this far"}
    sample = reached[: settings.examples]
    names, lens = list(subtask.pieces(reached[0])), read_lens(tracer, subtask, sample)
    record |= {"pieces": names, "lens": lens, "bridges": bridge_layers(subtask, lens, len(sample))}
    if not right or accuracy["share"] < settings.min_accuracy:
        return record | {"reason": f"the model is right on only {accuracy['share']:.1%} of {len(reached):,} examples"}

    layers, is_whole = settings.layers(tracer.layers), settings.scope == "all"
    flips, inputs = {}, {}
    followed: dict[str, ContrastBatches] = {}
    for name in filter(subtask.is_changeable, names):
        announce(name)
        index, rng = names.index(name), Random(f"{settings.seed} {subtask.hop} {name}")
        examples = _with_donors(tracer, subtask, right[: settings.examples], name, rng)
        contrasts = ContrastBatches(tracer, examples)
        strength = share(flipped := donor_flips(contrasts), len(examples))
        # A piece that none of several donors gave an effect is never followed upwards: long chains have many.
        if (is_whole and subtask.tries == 1) or _verdict(strength, settings.threshold) != "no":
            flips[name] = count_flips(contrasts, index, layers, between=None if is_whole else ())
            followed |= {} if is_whole else {name: contrasts}
        elif tracer.feeds_back:  # the inputs of its latents change too
            flips[name] = count_flips(contrasts, index, layers[:1])
        else:
            flips[name] = Flips(len(examples), layers[:1], Counter({(0, index): flipped}))
        inputs[name] = {
            "donor_target": subtask.donor_target(name, names),
            "no_donor": min(len(right), settings.examples) - len(examples),
            "depends": _verdict(strength, settings.threshold),
            **strength,
        }
    depends_on = [name for name, measured in inputs.items() if measured["depends"] == "yes"]
    record |= {"inputs": inputs, "depends_on": depends_on}
    fed = [piece for piece, name in enumerate(names) if tracer.feeds_back and is_added(name)]
    circuit = _Circuit(names, flips, layers, settings.threshold, fed)
    for name, contrasts in followed.items():
        announce(name)
        found = count_flips(contrasts, names.index(name), layers, at_nodes=False, between=circuit.kept)
        flips[name].connections = found.connections
    record |= circuit.record(is_whole)
    return record | {"found": bool(depends_on), "reason": None if depends_on else "no input has a clear effect"}


def _announce(bar: Any, split: str, subtask: Subtask, changed: str) -> None:
    """In a pretrained model, one split takes minutes."""
    bar.set_postfix_str(f"{split}: changing {changed} for {subtask.target_name}", refresh=False)
    bar.update(0)


def find_circuits(run: Run, settings: CircuitSettings) -> dict[str, Any]:
    splits = settings.split or usual_splits(run.chains, ("train_sample", "test_id", "test_ood"))
    merge_into_blocks(run.model)
    groups, subtasks = rows_by_length(run.chains, splits), Subtasks(run)
    tracer, found = subtasks.tracer, {}
    settings = replace(settings, scope=settings.scope or ("all" if run.model.num_parameters() < _LARGE else "effects"))
    bar = tqdm(groups.items(), desc="Tracing", unit="split", delay=5, miniters=0, smoothing=0)
    for name, rows in bar:
        found[name] = [
            _record(tracer, subtask, reached, right, settings, partial(_announce, bar, name, subtask))
            for subtask, reached, right in subtasks.walk(rows, settings.seed)
        ]
    rules = {name: value for name, value in as_record(settings).items() if name != "split" and value != "all"}
    method = {} if run.record.method == DEFAULT_METHOD else {"method": run.record.kind}
    return method | {
        "settings": rules | {"resolved_share": RESOLVED},
        "layers": settings.layers(tracer.layers),
        "splits": found,
    }
