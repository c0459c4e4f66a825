"""The figures of Yao et al. on a random graph, and which runs they belong beside."""

from collections.abc import Iterator

from hf_cot.analysis.circuit.report import BRIDGE_COLUMNS, bridge_rows, traced_alike
from hf_cot.core.blocks import Block, Rows, Table
from hf_cot.store.runs import RunRecord
from hf_cot.store.scores import over_seeds
from hf_cot.store.study import Cell, Saved, Study
from hf_cot.tasks.composition.settings import PAPER_RATIO

SPLITS = ("atomic_id", "atomic_ood", "train_sample", "test_id", "test_ood")
# Whole-chain accuracy in percent, in the order of SPLITS, by noise target and ratio.
NOISE = {
    ("answer", 0.05): (99.9, 100.0, 99.3, 99.0, 97.8),
    ("answer", 0.2): (100.0, 99.9, 98.9, 95.1, 77.6),
    ("answer", 0.4): (100.0, 99.9, 98.0, 86.6, 49.1),
    ("answer", 0.6): (100.0, 99.5, 96.8, 70.4, 30.9),
    ("answer", 0.8): (100.0, 99.2, 97.3, 42.6, 14.8),
    ("both", 0.05): (98.3, 99.7, 93.7, 55.4, 53.7),
    ("both", 0.1): (97.5, 97.4, 85.4, 29.8, 27.1),
    ("both", 0.2): (95.0, 92.2, 73.6, 11.5, 8.4),
    ("both", 0.4): (84.5, 72.4, 65.2, 2.1, 0.3),
    ("steps", 0.0): (100.0, 99.9, 99.9, 100.0, 99.4),
    ("steps", 0.05): (98.4, 99.4, 94.3, 53.3, 51.3),
    ("steps", 0.1): (97.9, 98.2, 86.3, 29.7, 29.5),
    ("steps", 0.2): (97.0, 94.5, 74.9, 10.6, 7.5),
    ("steps", 0.4): (89.6, 77.0, 68.7, 1.8, 0.3),
}
_NOISE_TABLES = {"answer": "Table 1", "both": "Table 2", "steps": "Table 3"}
_CARRIED = "ours, with carried noise"
# Figure 2, by reasoning, split and the token that the bridge is read at.
_BRIDGE_LAYERS = {("cot", "test_id", "r2"): 3, ("cot", "test_ood", "r2"): 5, ("direct", "test_id", "r1"): 5}


def _is_controlled(run: RunRecord, hops: list[int]) -> bool:
    """Whether it is the paper's kind of run, at whatever scale: symbols of a random graph with facts held out."""
    built, symbols = run.dataset["build"]["settings"], run.settings["chain_style"] == "symbols"
    return symbols and "triples" not in built and built["split_by"] == "fact" and sorted(built["hops"]) == hops


def noise_figures(run: RunRecord) -> list[float] | None:
    """As fractions, in the order of SPLITS."""
    two_hops = _is_controlled(run, [2]) and run.dataset["build"]["settings"]["test_hops"] == [2]
    fits = two_hops and run.settings["reasoning"] == "cot" and run.noise in NOISE
    return [percent / 100 for percent in NOISE[run.noise]] if fits else None


def _noise(cells: list[Cell]) -> Iterator[Block]:
    rows: Rows = []
    ratios = [cell.runs[0].dataset["build"]["settings"].get("ratio") for cell in cells]
    for cell, ratio in zip(cells, ratios, strict=True):
        # Where λ is what is studied, the paper's figures belong to its own λ alone.
        comparable = ratio == [PAPER_RATIO] or all(other == ratio for other in ratios)
        if comparable and (published := noise_figures(cell.runs[0])):
            ours = [over_seeds(cell.results, split, "chain_accuracy") for split in SPLITS]
            whose = f"the paper's ({_NOISE_TABLES[cell.runs[0].noise[0]]})"
            rows += [[cell.label, _CARRIED if cell.runs[0].has_carried_noise else "ours", *ours]]
            rows += [[cell.label, whose, *(f"{value:.3f}" for value in published)]]
    note = (
        "The paper's are for 2,000 entities, λ 7.2, a GPT-2 of 2 × 768 and 20,000 steps; ours are for the settings "
        "below. In both, train_sample is scored against its noisy labels."
    )
    if any(row[1] == _CARRIED for row in rows):
        note += " With carried noise so is test_id, as the paper's published notebook suggests for Tables 2 and 3."
    if rows:
        yield Table("paper-noise", "Whole-chain accuracy", [["setting", "whose", *SPLITS], *rows], note, 2)


def _three_hops(cells: list[Cell]) -> Iterator[Block]:
    rows, splits = [], ["test_id_3hop", "test_ood_3hop"]
    for cell in cells:
        run, ours = cell.runs[0], [over_seeds(cell.results, split, "chain_accuracy") for split in splits]
        trained = _is_controlled(run, [2, 3])
        kind = run.settings["reasoning"] == "cot" and not run.dataset["noise"] and ours[0]
        if kind and (trained or _is_controlled(run, [2])):
            theirs = "over 0.9" if trained else "fails; no figure"
            rows += [[cell.label, "ours", *ours], [cell.label, "the paper's (D.4)", theirs, theirs]]
    if rows:
        yield Table("paper-three-hops", "Three hops, whole chain", [["setting", "whose", *splits], *rows], labels=2)


def _bridges(circuits: list[Saved]) -> Iterator[Block]:
    rows: Rows = []
    clean = [saved for saved in circuits if _is_controlled(saved.run, [2]) and not saved.run.dataset["noise"]]
    for label, records in traced_alike(clean):
        reasoning = records[0][0].settings["reasoning"]
        for row in bridge_rows(label, records):
            _, split, _, piece, *_ = row
            if theirs := _BRIDGE_LAYERS.get((reasoning, split, piece)):
                rows.append([*row, str(theirs)])
    title, header = "The layer where a bridge resolves (Figure 2)", [*BRIDGE_COLUMNS, "the paper's, of 8"]
    if rows:
        yield Table("paper-bridges", title, [header, *rows], labels=5)


def results(study: Study) -> Iterator[Block]:
    yield from _noise(study.cells)
    yield from _three_hops(study.cells)
    yield from _bridges(study.analyses.get("circuit", []))
