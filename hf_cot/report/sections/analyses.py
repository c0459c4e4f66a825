"""Every saved result of an analysis. That of a plug-in which is not loaded is shown from the rows that it saved."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hf_cot.core.blocks import Block, Picture, Rows, Table, stacked, text_rows
from hf_cot.plugins.registry import ANALYSES
from hf_cot.report.results import analysis_results
from hf_cot.store.saved_analyses import LoneResult, analysis_files, saved_settings
from hf_cot.store.study import Saved, Study, plain


def _tables(name: str, saved: Saved | LoneResult) -> Iterable[Table | str]:
    if name in ANALYSES.all():
        return ANALYSES.get(name).tables(saved.record)
    return [Table(name, name, text_rows(saved.record["analysis"]["rows"]), labels=2)]


def _stacked(name: str, results: Sequence[Saved | LoneResult]) -> Iterator[Block]:
    kinds: dict[str, Table] = {}
    parts: dict[str, list[tuple[str, Rows]]] = defaultdict(list)
    for saved in results:
        for table in _tables(name, saved):
            if isinstance(table, str):
                table = Table(f"{name}-notes", "Before you quote these", [["note"], [table]])
            kinds.setdefault(table.name, table)
            parts[table.name].append((saved.label(), table.rows))
    for key, table in kinds.items():
        if (rows := stacked(parts[key]))[1:]:
            yield replace(table, rows=rows, labels=table.labels + 1)
    for saved in results:
        for file in (saved.folder / Path(file).name for file in analysis_files(name, saved.record)):
            if file.suffix == ".png" and file.is_file():
                yield Picture(f"{file.stem}-{saved.label()}", f"{saved.label()}: {file.stem}", file)
    for saved in results if name in ANALYSES.all() else ():
        for block in ANALYSES.get(name).passages(saved.record):
            yield replace(block, title=f"{saved.label()}: {block.title}")


def analysis_section(study: Study, name: str) -> tuple[str, Iterable[Block]]:
    """An analysis's own summary and report are about runs, so lone results get only their tables and figures."""
    analysis, results, lone = ANALYSES.all().get(name), study.analyses.get(name, []), study.lone_results.get(name, [])
    first, *others = [saved_settings(each.record).items() for group in (results, lone) for each in group]
    shared = (item for item in first if all(item in settings for settings in others))
    listed = ", ".join(f"{key} {plain(value)}" for key, value in shared if value not in (None, []))
    blocks: list[Block] = [f"With {listed}."] if listed else []
    blocks += analysis.summary(results) if analysis and results else ()
    if analysis and results and analysis.can("report"):
        blocks += [*analysis.report(results), *_stacked(name, lone)]
    else:
        blocks += _stacked(name, [*results, *lone])
    if every := analysis_results(study, name):
        blocks.append(Table(f"{name}-results", "Every number", text_rows(every, rounded=False), shown=False))
    return (analysis and analysis.title) or name, blocks
