"""A study as one HTML page, with its figures and tables as files beside it."""

import base64
import csv
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any

from hf_cot.core.blocks import Block, Numbers, Passages, Picture, Rows, Table, distinct
from hf_cot.core.cores import begun, shared_out, usable_cores
from hf_cot.core.files import read_json, write_json, write_text
from hf_cot.core.spreadsheets import ENCODING, NUMBER, inert
from hf_cot.figures.saving import save_figure
from hf_cot.paper.results import beside_the_paper
from hf_cot.report.html import render
from hf_cot.report.latex import latex_document, latex_table
from hf_cot.report.sections import analyses, gradients, learning, methods, predictions, scores, settings, sizes, swept
from hf_cot.report.sections.steps import steps
from hf_cot.report.sections.transfer import transfer
from hf_cot.store.folders import claimed, files_under, replacing
from hf_cot.store.layout import REPORT, REPORT_PAGE
from hf_cot.store.study import Study

DOCUMENT = "tables.tex"
# Lists what a report wrote, so that the next one replaces those files and no others.
_MANIFEST = ".hf_cot_report.json"
# A process is worth its start for so many runs. Past the most, what they cannot share takes longer than what they do.
_RUNS_PER_PROCESS, _MOST_PROCESSES = 4, 8


@dataclass
class Report:
    page: Path
    figures: list[Path] = field(default_factory=list)
    """The PNG files. Each has a PDF beside it."""

    tables: list[Path] = field(default_factory=list)
    """The CSV files. Each has a LaTeX file beside it."""


def _sections(study: Study, browsed: Callable[[], list[Block]]) -> Iterator[tuple[str, Iterable[Block]]]:
    yield "Scores", scores.final_scores(study)
    if study.baseline:
        from hf_cot.report.sections.differences import differences  # with scipy, which is slow to import

        yield "Differences", differences(study)
    yield "Transfer", transfer(study)
    yield "Cost and stages", methods.methods(study)
    yield "Steps", steps(study)
    yield "By setting", swept.by_setting(study)
    yield "By size", sizes.by_size(study)
    yield "Further evaluations", scores.further_evaluations(study)
    yield "Questions in parts", scores.scores_in_parts(study)
    yield "Beside the paper", beside_the_paper(study)
    yield "Learning", learning.learning(study)
    yield from (analyses.analysis_section(study, name) for name in study.analyses | study.lone_results)
    yield "Gradients", gradients.gradients(study)
    yield "Predictions", browsed()
    yield "Settings", settings.settings(study)


def _has_content(block: Block) -> bool:
    """A table with only its header is of something that the study does not have."""
    return not isinstance(block, Table) or len(block.rows) > 1


def _as_numbers(table: Table) -> Rows:
    """One number in each cell. The further ones of a cell, such as a standard deviation, get columns at the end."""
    if not any(table.rows[1:]):
        return table.rows
    first: Rows = []
    further: Rows = []
    for index, (name, *cells) in enumerate(zip(*table.rows, strict=True)):
        found = [cell.numbers if isinstance(cell, Numbers) else {"": cell} if cell else {} for cell in cells]
        for key in distinct(key for numbers in found for key in numbers) or [""]:
            texts = [str(numbers.get(key, "")) for numbers in found]
            if key or index >= table.labels:
                texts = [text.replace(",", "") if NUMBER.fullmatch(text) else text for text in texts]
            (further if key else first).append([f"{name} {key}" if key else name, *texts])
    return [list(row) for row in zip(*first, *further, strict=True)]


def _csv_rows(table: Table) -> Rows:
    """With a column for the seed and for each setting that the first column's names stand for."""
    rows, settings = _as_numbers(table), [getattr(row[0], "columns", {}) for row in table.rows[1:]]
    added = [name for name in distinct(name for own in settings for name in own) if name not in rows[0]]
    texts = (["" if own.get(name) is None else str(own[name]) for name in added] for own in settings)
    return [[*row, *more] for row, more in zip(rows, [added, *texts], strict=True)]


def _free_path(folder: Path, name: str, suffix: str) -> Path:
    """It is taken from then on, by an empty file."""
    stem = "-".join(re.findall(r"[a-z0-9_]+(?:\.[0-9]+)?", name.lower()))[:120] or "unnamed"
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    folder.mkdir(exist_ok=True)
    (free := next(path for path in paths if not path.exists())).touch()
    return free


def _draw(figure: Any, path: Path) -> str:
    """Write a picture's files, and give its image for the page."""
    if isinstance(figure, Path):
        for source in filter(Path.is_file, map(figure.with_suffix, (".png", ".pdf"))):
            shutil.copyfile(source, path.with_suffix(source.suffix))
    else:
        save_figure(figure, path.parent, path.stem)
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"


def _save(block: Block, folder: Path) -> dict[str, Any]:
    """Write a block's files, and give what the page shows of it. A picture is left to be drawn."""
    if isinstance(block, Picture):
        path = _free_path(folder / "figures", block.name, ".png")
        inches = 6 if isinstance(block.figure, Path) else block.figure.get_figwidth()
        shown = {"kind": "pictures", "draw": partial(_draw, block.figure, path), "inches": inches}
        return shown | {"title": block.title, "file": f"figures/{path.name}"}
    if isinstance(block, Table):
        path = _free_path(folder / "tables", block.name, ".csv")
        with path.open("w", encoding=ENCODING, newline="") as file:
            csv.writer(file).writerows(map(inert, row) for row in _csv_rows(block))
        path.with_suffix(".tex").write_text(latex_table(block, path.stem), encoding="utf-8")
        return {"kind": "tables", "table": block, "file": f"tables/{path.name}"}
    if isinstance(block, Passages):
        return {"kind": "passages", "block": block}
    return {"kind": "text", "text": block}


def _save_sections(study: Study, draft: Path) -> list[tuple[str, list[dict[str, Any]]]]:
    """Other processes write the browser while this one makes the blocks. Then all draw the pictures."""
    processes = min(usable_cores(), _MOST_PROCESSES, len(list(study.runs())) // _RUNS_PER_PROCESS)
    with begun([lambda: list(predictions.predictions(study, draft, processes))], processes) as finish:
        saved = [
            (title, [_save(block, draft) for block in blocks if _has_content(block)])
            for title, blocks in _sections(study, lambda: finish()[0])
        ]
    pictures = [block for _, blocks in saved for block in blocks if "draw" in block]
    for picture, image in zip(pictures, shared_out([block["draw"] for block in pictures], processes), strict=True):
        picture["image"] = image
    return saved


def _document(saved: list[tuple[str, list[dict[str, Any]]]]) -> str:
    """It has the tables that the page shows."""
    tables = (block for _, blocks in saved for block in blocks if block["kind"] == "tables")
    return latex_document([block["file"].removesuffix(".csv") + ".tex" for block in tables if block["table"].shown])


def write_report(study: Study, out: Path | None = None) -> Report:
    out = out or study.folder / REPORT
    with claimed(out, "a report", _MANIFEST):
        earlier = [*read_json(out / _MANIFEST), REPORT_PAGE, _MANIFEST] if (out / _MANIFEST).exists() else []
        with replacing(out, earlier, _MANIFEST) as draft:
            saved = _save_sections(study, draft)
            sections = [
                (title, [(kind, list(group)) for kind, group in groupby(blocks, key=lambda block: block["kind"])])
                for title, blocks in saved
                if blocks
            ]
            write_text(draft / DOCUMENT, _document(saved))
            write_json(draft / _MANIFEST, files_under(draft))
            write_text(draft / REPORT_PAGE, render("study.html.jinja", study=study, sections=sections))
    files = [out / block["file"] for _, blocks in saved for block in blocks if "file" in block]
    figures, tables = ([path for path in files if path.suffix == suffix] for suffix in (".png", ".csv"))
    return Report(out / REPORT_PAGE, figures, tables)
