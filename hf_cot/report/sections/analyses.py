"""What `hf-cot bounds`, `blame` and `mask` saved."""

from collections.abc import Callable, Iterator

from hf_cot.report import analysis_tables as tables
from hf_cot.report.blocks import Block, Table, stacked
from hf_cot.report.study import Record, Study, analysis_label, run_label
from hf_cot.report.tables import Rows


def _stacked(study: Study, analysis: str, table: Callable[[Record], Rows]) -> Rows:
    return stacked(
        (analysis_label(run_label(cell, run), run, record, record.get("options", {})), table(record))
        for cell in study.cells
        for run, record in cell.analyses(analysis)
    )


def bounds(study: Study) -> Iterator[Block]:
    if (rows := _stacked(study, "bounds", tables.bound_table))[1:]:
        note = "The gap is test error minus training error. A bound under the gap fails, and one above 1 says nothing."
        yield Table("bounds", "Theorems 1 to 3", rows, note, 2)
        notes = _stacked(study, "bounds", lambda record: [["note"], *([text] for text in tables.bound_notes(record))])
        if notes[1:]:
            yield Table("bounds-notes", "Before you quote these", notes, labels=2)
        yield Table("divergence", "Error, and KL in nats", _stacked(study, "bounds", tables.divergence_table), labels=2)


def blame(study: Study) -> Iterator[Block]:
    if (rows := _stacked(study, "blame", tables.blame_table))[1:]:
        note = "An error is explained if a noisy training row shows that wrong tail for that fact."
        yield Table("blame", "Errors that the noise explains, with 95% intervals", rows, note, 2)
        examples = _stacked(study, "blame", lambda record: tables.blame_examples(record, 2))
        yield Table("blame-examples", "Some of them", examples, labels=5)


def mask(study: Study) -> Iterator[Block]:
    if (rows := _stacked(study, "mask", tables.mask_table))[1:]:
        note = "The paper says that e3 is predicted at the mask, and gives no figure."
        yield Table("mask", "The last layer, with 95% intervals", rows, note, 3)
