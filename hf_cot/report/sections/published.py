"""The paper's figures beside ours."""

from collections.abc import Iterator

from hf_cot.report import paper
from hf_cot.report.blocks import Block, Table, spread
from hf_cot.report.study import Cell, Record, Study, untuned_label
from hf_cot.report.tables import Rows
from hf_cot.runs import Run


def _ours(results: list[Record], keys: list[str]) -> list[str]:
    return [spread([found[key] for found in results if key in found]) for key in keys]


def _theirs(label: str, published: paper.Published, digits: int) -> list[str]:
    return [label, f"the paper's ({published.source})", *(f"{value:.{digits}f}" for value in published.accuracies)]


def _noise(cells: list[Cell]) -> Iterator[Block]:
    rows: Rows = []
    ratios = [cell.runs[0].dataset["build"]["settings"].get("ratio") for cell in cells]
    for cell, ratio in zip(cells, ratios, strict=True):
        # Where λ is what is studied, the paper's figures belong to its own λ alone.
        comparable = ratio == [paper.RATIO] or all(other == ratio for other in ratios)
        if comparable and (published := paper.noise_figures(cell.runs[0])):
            ours = _ours(cell.results, [f"eval_{split}_chain_accuracy" for split in paper.SPLITS])
            rows += [[cell.label, "ours", *ours], _theirs(cell.label, published, 3)]
    note = (
        "The paper's are for 2,000 entities, λ 7.2, a GPT-2 of 2 × 768 and 20,000 steps; ours are for the settings "
        "below. In both, train_sample is scored against its noisy labels."
    )
    if rows:
        yield Table("paper-noise", "Whole-chain accuracy", [["setting", "whose", *paper.SPLITS], *rows], note, 2)


def _three_hops(cells: list[Cell]) -> Iterator[Block]:
    rows, splits = [], ["test_id_3hop", "test_ood_3hop"]
    for cell in cells:
        run, keys = cell.runs[0], [f"eval_{split}_chain_accuracy" for split in splits]
        trained = paper.is_controlled(run, [2, 3])
        kind = run.settings["reasoning"] == "cot" and not run.dataset["noise"] and keys[0] in cell.results[0]
        if kind and (trained or paper.is_controlled(run, [2])):
            theirs = "over 0.9" if trained else "fails; no figure"
            rows += [
                [cell.label, "ours", *_ours(cell.results, keys)],
                [cell.label, "the paper's (D.4)", theirs, theirs],
            ]
    if rows:
        yield Table("paper-three-hops", "Three hops, whole chain", [["setting", "whose", *splits], *rows], labels=2)


def _gsm8k_split(run: Run, results: Record) -> str | None:
    if "eval_test_gsm8k_n" in results:
        return "test_gsm8k"
    built = run.dataset["build"]
    return "test" if built["command"] == "math" and "gsm8k" in built["settings"]["test"].lower() else None


def _maths(study: Study, cells: list[Cell]) -> Iterator[Block]:
    arms = []
    for cell in cells:
        run = cell.runs[0]
        (target, ratio), model = paper.noise_of(run), run.settings["model_name_or_path"]
        if (split := _gsm8k_split(run, cell.results[0])) and target == "steps":
            arms.append((cell.label, split, cell.results, paper.math_figures(model, run.settings["reasoning"], ratio)))
    if not arms:
        return
    before = [
        (untuned_label(entry), arms[0][1], [entry["results"]], paper.math_figures(entry["model"], "untuned"))
        for entry in study.untuned
    ]
    rows = [["setting", "whose", "the paper's rule", "flexible"]]
    for label, split, results, published in before + arms:
        rows.append(
            [label, "ours", *_ours(results, [f"eval_{split}_{rule}_accuracy" for rule in ("paper", "flexible")])]
        )
        rows += [[*_theirs(label, figure, 4), ""] for figure in published]
    note = (
        "The paper tunes on 100,000 rows of MetaMathQA. Its figures before tuning are not by its own rule, and measure "
        "format: the authors' saved outputs of Qwen2.5-3B score 0 by that rule, and about 0.71 by the flexible one."
    )
    yield Table("paper-maths", "GSM8K accuracy", rows, note, 2)


def _two_hop_counts(cells: list[Cell]) -> Iterator[Block]:
    datasets = {data["fingerprint"]: data for cell in cells if (data := cell.runs[0].dataset)["task"] == "twohop"}
    rows = []
    for data in datasets.values():
        counts = (f"{data['counts'][key]:,}" for key in paper.TWOHOP_COUNTS)
        asked = f"{limit:,}" if (limit := data["counts"].get("questions_asked")) else "all"
        rows.append([f"ours ({data['build']['settings']['model']})", asked, *counts])
    if rows:
        header = ["whose", "questions asked", *(key.replace("_", " ") for key in paper.TWOHOP_COUNTS)]
        theirs = ["the paper's (E.1, Llama 2 7B)", "all", *(f"{count:,}" for count in paper.TWOHOP_COUNTS.values())]
        yield Table("paper-two-hop", "Two-hop questions", [header, *rows, theirs], "The paper gives no accuracy.")


def beside_the_paper(study: Study) -> Iterator[Block]:
    cells = [cell for cell in study.cells if cell.results]
    yield from _noise(cells)
    yield from _three_hops(cells)
    yield from _maths(study, cells)
    yield from _two_hop_counts(cells)
