"""GSM8K (Cobbe et al.) as chains: a step for each line of a solution."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_cot.data.chains import BATCH_ROWS, ChainDataset
from hf_cot.data.folder import check_output_folder, write_dataset
from hf_cot.data.sources import read_source, source_label
from hf_cot.errors import HfCotError, require
from hf_cot.tasks.base import CHAIN_SCHEMA
from hf_cot.tasks.math import Math
from hf_cot.tasks.math_answers import plain_number

MAX_ROW_CHARACTERS = 200_000
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")


def _field(row: dict[str, Any], name: str, place: str) -> str:
    values = [value for key, value in row.items() if key.strip().lower() == name]
    require(
        len(values) == 1,
        f"{place} needs one `{name}` column, and has {', '.join(row) or 'none'}. "
        "GSM8K's form is `question`, and `answer` ending in `#### N`.",
    )
    text = values[0]
    require(isinstance(text, str) and text.strip(), f"{place} has no text in `{name}`. Mend or remove the row.")
    require(
        len(text) <= MAX_ROW_CHARACTERS,
        f"{place} has {len(text):,} characters in `{name}`, past the limit of {MAX_ROW_CHARACTERS:,}. Remove the row.",
    )
    require(
        not re.search("[\ud800-\udfff]", text), f"{place} has half a character in `{name}`. Mend or remove the row."
    )
    return text.replace("\r\n", "\n").strip()


def _chain(place: str, row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise HfCotError(f"{place} is not an object with columns. Give one object a line, or one array of them.")
    question = _field(row, "question", place)
    working, marker, answer = _field(row, "answer", place).rpartition("####")
    answer = answer.strip()
    require(
        marker and answer and "\n" not in answer,
        f"{place} has no final answer: its `answer` does not end in a line `#### N`. Mend or remove the row.",
    )
    lines = (line.strip() for line in _CALCULATOR_NOTE.sub("", working).split("\n"))
    return {
        "task": Math.name,
        "style": Math.styles[0],
        "question": question,
        "steps": [line for line in lines if line],
        "answer": plain_number(answer) or answer,
    }


def _table(source: str, split: str) -> pa.Table:
    chains = (_chain(place, row) for place, row in read_source(source, split))
    batches = []
    while rows := list(islice(chains, BATCH_ROWS)):
        batches.append(pa.RecordBatch.from_pylist(rows, schema=CHAIN_SCHEMA))
    require(batches, f"{source} has no rows. Name another source for --{split}.")
    return pa.Table.from_batches(batches)


def math_build(train: str, test: str) -> dict[str, Any]:
    return {"command": "math", "settings": {"train": source_label(train), "test": source_label(test)}}


def build_math(train: str, test: str) -> ChainDataset:
    test_rows = _table(test, "test")  # the smaller one first, so that a mistake in it shows at once
    return ChainDataset({"train": _table(train, "train"), "test": test_rows}, math_build(train, test))


def make_math(folder: Path, train: str, test: str, overwrite: bool = False) -> ChainDataset:
    check_output_folder(folder, math_build(train, test), overwrite)
    data = build_math(train, test)
    write_dataset(data, folder, overwrite)
    return data
