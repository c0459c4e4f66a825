"""Maths datasets as the paper's appendix D.8 has them: a step for each line of a solution."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_cot.core.errors import HfCotError
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.core.traces import THINKING_STEPS, trace_steps
from hf_cot.data.cells import Located, as_text, cell
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.columns import Wanted
from hf_cot.data.importer import IN_TRAIN, THINKING_FIELD, Importer, Source, with_original
from hf_cot.data.misread import scores_own_chain
from hf_cot.data.sameness import ORIGINAL
from hf_cot.data.sources import hub_errors, read_source
from hf_cot.tasks.math import Math, is_matchable
from hf_cot.tasks.math.answers import is_plain_working
from hf_cot.tasks.math.gold_answers import check_separators, gold_warnings
from hf_cot.tasks.math.rows import other_endings, read_solution, without_calculator_notes

# `type` is the source's own.
MATH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("type", pa.string()), (IN_TRAIN, pa.bool_()), THINKING_FIELD])
# The repo holds several tasks, each in a folder and none as a config.
PISSA, PISSA_FOLDER = "fxmeng/pissa-dataset", "metamath"
# A few rows without an answer are slips in a large set. More mean that the source has another form.
MAX_UNANSWERED_SHARE = 0.01
_RENAME = "use `hf-cot data chains` and name it with --question-column, --steps-column or --answer-column"


def _rows(source: str, split: str) -> Iterator[Located]:
    path = Path(source).expanduser()
    if (path / PISSA_FOLDER).is_dir() and not any(path.glob(f"{split}.*")):
        return read_source(str(path / PISSA_FOLDER), split)
    if source != PISSA or path.exists():
        return read_source(source, split)

    import datasets

    with hub_errors(f"There is no file or folder {source}", f"Download its {PISSA_FOLDER} folder and name that."):
        rows = datasets.load_dataset(source, data_dir=PISSA_FOLDER, split=split)
    return ((f"{source}, {split} row {number}", row) for number, row in enumerate(rows, 1))


def _scores_own_chain(row: dict[str, Any]) -> bool:
    if is_plain_working("\n".join(row["steps"])):
        return is_matchable(row["answer"])
    return scores_own_chain(Math(), row, Math.styles[0])


def _chains(importer: Importer, source: Source, may_lack: float) -> Iterator[dict[str, Any]]:
    """`may_lack` is the share of the rows in which no final answer need be found."""
    unanswered, answers, total = [], [], 0
    for place, row, texts in importer.rows(source):
        check_separators(place, row, texts.answer or texts.reply or "")
        lines, answer, unfit = read_solution(texts)
        steps, thought = trace_steps(without_calculator_notes(texts.reply or texts.answer or ""), lines)
        chain = {"question": texts.question, "steps": steps, "answer": answer, ORIGINAL: texts.original}
        total += 1
        if unfit:
            importer.leave_out(place, *unfit)
        elif answer is None:
            unanswered.append(place)
            importer.leave_out(place, "no final answer", "".join(steps[-1:]))
        elif not _scores_own_chain(chain):
            importer.leave_out_misread(place, steps, answer)
        else:
            answers.append((place, answer))
            kind = as_text(place, "type", cell(row, "type")) or None
            yield chain | {"task": Math.name, "style": Math.styles[0], "type": kind, THINKING_STEPS: thought}
    if len(unanswered) > may_lack * total:
        raise HfCotError(
            f"{unanswered[0]} has no final answer ({len(unanswered):,} of {total:,} rows have none). End each solution "
            "in `#### N`, `The answer is: N` or `\\boxed{N}`, or remove the row."
        )
    importer.notes += (f"Warning: {warning}" for warning in gold_warnings(answers, f"{source.split} answers"))


def build_math(train: str, test: str, limit: int | None = None, ignored: tuple[str, ...] = ()) -> ChainDataset:
    """The first `limit` rows of `train`, and all of `test`."""
    wanted = Wanted(ignored=ignored, other=("type",), prefers_messages=False, gap="\n\n", rename=_RENAME)
    importer = Importer(wanted, _rows)
    # The smaller one first, so that a mistake in it shows at once.
    sources = importer.open(test, "test"), importer.open(train, "train", limit)
    schema = with_original(MATH_SCHEMA, sources)
    tables = []
    for source, may_lack in zip(sources, (0, MAX_UNANSWERED_SHARE), strict=True):
        tables.append(table_of(_chains(importer, source, may_lack), schema))
        importer.require_rows(tables[-1], source)
    importer.notes += other_endings(Math(), tables[1])
    return importer.dataset(Math(), {"train": tables[1], "test": tables[0]}, sources[1])
