"""A study as one HTML page, with its figures and tables as files beside it."""

import csv
import re
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path
from typing import Any

from hf_cot.files import read_json, write_json, write_text
from hf_cot.folders import claimed, files_under, replacing
from hf_cot.report.blocks import Block, Picture, Table
from hf_cot.report.html import embedded, render
from hf_cot.report.saving import save_figure
from hf_cot.report.sections import analyses, circuits, gradients, learning, published, samples, scores, settings
from hf_cot.report.study import Study
from hf_cot.runs import REPORT

PAGE = "report.html"
# Lists what a report wrote, so that the next one replaces those files and no others.
_MANIFEST = ".hf_cot_report.json"
_SECTIONS = {
    "Scores": scores.final_scores,
    "Questions in parts": scores.scores_in_parts,
    "Beside the paper": published.beside_the_paper,
    "Learning": learning.learning,
    "Circuits": circuits.circuits,
    "Gradients": gradients.gradients,
    "Bounds": analyses.bounds,
    "Blaming the noise": analyses.blame,
    "The mask test": analyses.mask,
    "Sample outputs": samples.samples,
    "Settings": settings.settings,
}
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?(e[+-]?\d+)?")


@dataclass
class Report:
    page: Path
    figures: list[Path] = field(default_factory=list)
    """The PNG files. Each has a PDF beside it."""

    tables: list[Path] = field(default_factory=list)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def _free_path(folder: Path, name: str, suffix: str) -> Path:
    stem = "-".join(re.findall(r"[a-z0-9_]+(?:\.[0-9]+)?", name.lower()))[:120]
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    folder.mkdir(exist_ok=True)
    return next(path for path in paths if not path.exists())


def _save(block: Block, folder: Path) -> dict[str, Any]:
    """Write a block's files, and give what the page shows of it."""
    if isinstance(block, Picture):
        path = _free_path(folder / "figures", block.name, ".png")
        save_figure(block.figure, path.parent, path.stem)
        shown = {"kind": "pictures", "image": embedded(block.figure), "inches": block.figure.get_figwidth()}
        return shown | {"title": block.title, "file": f"figures/{path.name}"}
    if isinstance(block, Table):
        path = _free_path(folder / "tables", block.name, ".csv")
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read ± and λ
            csv.writer(file).writerows(map(_inert, row) for row in block.rows)
        return {"kind": "tables", "table": block, "file": f"tables/{path.name}"}
    return {"kind": "text", "text": block}


def write_report(study: Study, out: Path | None = None) -> Report:
    out = out or study.folder / REPORT
    with claimed(out, "a report", _MANIFEST):
        earlier = [*read_json(out / _MANIFEST), PAGE, _MANIFEST] if (out / _MANIFEST).exists() else []
        with replacing(out, earlier, _MANIFEST) as draft:
            saved = {title: [_save(block, draft) for block in blocks(study)] for title, blocks in _SECTIONS.items()}
            sections = {
                title: [(kind, list(group)) for kind, group in groupby(blocks, key=lambda block: block["kind"])]
                for title, blocks in saved.items()
                if blocks
            }
            write_json(draft / _MANIFEST, files_under(draft))
            write_text(draft / PAGE, render("study.html.jinja", study=study, sections=sections))
    files = [out / block["file"] for blocks in saved.values() for block in blocks if "file" in block]
    return Report(out / PAGE, *([path for path in files if path.suffix == suffix] for suffix in (".png", ".csv")))
