"""The link to the browser of predictions, which gets every evaluation of the study."""

from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from hf_cot.core.blocks import Block
from hf_cot.report.browser.page import FOLDER, PAGE, Source, write_browser
from hf_cot.report.sections.scores import further_of, sets_apart
from hf_cot.store.study import Study, run_label


def _sources(study: Study) -> list[Source]:
    runs = [(run_label(cell, run), run) for cell, run in study.runs()]
    sources = [Source(label, run.folder, run) for label, run in runs if run.has_scores]
    sources += [Source(each.label, each.folder, settings=each.settings) for each in study.evaluations]
    for each in study.evaluations:
        for apart, further in further_of(each).items():
            sources.append(Source(", ".join([each.label, *apart]), further.folder, settings=further.settings))
    for label, run in runs:
        for saved in run.later_evaluations():
            words = sets_apart(study, run, saved) or ["evaluated again"]
            sources.append(Source(", ".join([label, *words]), saved.folder, run, saved.settings))
    return sources


def predictions(study: Study, out: Path, processes: int = 1) -> Iterator[Block]:
    written = write_browser(study.title, _sources(study), out, processes)
    if written.outputs:
        yield Markup(
            '<a href="{page}">Read all {count} outputs</a>: filter them by split and verdict, search them, and set two '
            "runs side by side. To pass them on, send <code>{page}</code> with the folder <code>{folder}</code>."
        ).format(page=PAGE, folder=FOLDER, count=f"{written.outputs:,}")
    if written.missing:
        yield f"These were scored, but their files of predictions are gone: {'; '.join(written.missing)}."
