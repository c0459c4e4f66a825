"""Rows that a user has filtered, mapped or put together, checked and made into a dataset of their task."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.data.chains import ChainDataset, evenly_spaced, row_batches, with_steps
from hf_cot.data.derived import check_clean_tests, measured_noise, origin_record, with_same_columns
from hf_cot.data.generated import TRAIN_SAMPLE_ROWS, held_out_fingerprint
from hf_cot.data.misread import with_misread_counted
from hf_cot.data.mixture import PART, part_names
from hf_cot.data.noise import whole_chains
from hf_cot.data.shortcuts import shortcut_scores
from hf_cot.plugins.builds import EDITED_FROM, EDITS, MIX, TEACHERS
from hf_cot.plugins.rebuilding import IN_PYTHON, edits_of
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import check_style
from hf_cot.plugins.task_protocols import size_rule
from hf_cot.store.split_names import check_split_name, is_sample, is_training

Described = Mapping[str, Any]
_NEEDED = ("task", "style", "question", "steps", "answer")
# What a task's code raises when a row lacks something, or holds something else than it expects.
ROW_FAULTS = (LookupError, TypeError, ValueError, AttributeError)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_stored_type(kind.value_type))
    return pa.string() if pa.types.is_large_string(kind) else kind


def _typed(split: str, table: pa.Table) -> pa.Table:
    check_split_name(split)
    names = set(table.column_names)
    require(
        names.issuperset(_NEEDED),
        f"{split} has no column `{min(set(_NEEDED) - names, default='')}`. Keep the columns of a dataset's default "
        "config, or convert other rows with `hf-cot data chains`.",
    )
    require(
        "text" not in names and not names >= {"prompt", "completion"},
        f"{split} has the columns `prompt` and `completion`, or `text`, but the task writes those itself. Remove "
        "them, and edit `question`, `steps` and `answer`.",
    )
    fields = []
    for name, kind in zip(table.column_names, map(_stored_type, table.schema.types), strict=True):
        wanted = CHAIN_SCHEMA.field(name).type if name in CHAIN_SCHEMA.names else kind
        require(
            kind in (wanted, pa.null(), pa.list_(pa.null())) and "struct" not in str(kind),
            f"The column `{name}` of {split} holds {kind}. Give it as {'a list of ' * ('steps' in name)}text.",
        )
        fields.append((name, wanted))
    return table.cast(pa.schema(fields))


def _check_one_task(splits: dict[str, pa.Table]) -> None:
    """Or one for each part of a mixture, every test of which is of one part."""
    keys = [name for name in (PART, "task", "style") if name in splits["train"].column_names]
    kinds = pa.concat_tables(table.select(keys) for table in splits.values()).group_by(keys).aggregate([])
    parts = part_names(splits["train"])
    require(not any(column.null_count for column in kinds.columns), f"Some rows have lost their {' or '.join(keys)}.")
    for name in part_names(kinds):
        require(name in parts, f"No training row of {name} is left. Drop its splits, and test on it with `evaluate`.")
    require(
        len(kinds) == max(1, len(parts)), "These rows are of several tasks or styles. Join datasets with hf_cot.mix."
    )
    for kind in kinds.to_pylist():
        check_style(TASKS.get(kind["task"]), kind["style"])
    for split, table in splits.items() if parts else ():
        own = part_names(table)
        require(
            split == "train" or (len(own) == 1 and split.endswith(f"_{own[0]}")),
            f"A test of a mixture has the rows of one part, and its name ends with that part's, unlike {split}.",
        )


def _check_rows(data: ChainDataset) -> None:
    """Everything that training and scoring will ask of the task is tried now."""
    task, style, size = data.task, data.style, size_rule(data.task)
    for split, table in data.splits.items():
        for number, row in enumerate(row for batch in row_batches(table) for row in batch):
            try:
                texts = [row["question"], *([None] if row["steps"] is None else row["steps"]), row["answer"]]
                require(all(text and text.strip() for text in texts), "its question, a step or its answer is empty")
                require(
                    (row["clean_steps"] is None) == (row["clean_answer"] is None),
                    "it has only one of clean_steps and clean_answer",
                )
                task.checked(row), task.is_fact(row), task.max_new_tokens(row), size(row)
                task.write(row, "cot", style), task.write(row, "direct", style)
            except ROW_FAULTS as error:
                cause = error if isinstance(error, HfCotError) else f"its task raises {error!r:.100}"
                raise HfCotError(f"The row at index {number:,} of {split} will not do: {cause}.") from error
    try:
        task.symbols(data.splits["train"], style), shortcut_scores(data, max_samples=1)
    except ROW_FAULTS as error:
        raise HfCotError(
            f"The {task.name} task cannot work with these training rows ({first_line(error)}, a "
            f"{type(error).__name__}). Keep its columns, and some rows of each kind."
        ) from error


def _with_new_samples(splits: dict[str, pa.Table], may_be_as_built: bool) -> dict[str, pa.Table]:
    """A sample is drawn again from the training rows, unless nothing shows that those have changed."""
    chains, found = with_steps(splits["train"]), dict(splits)
    for split in filter(is_sample, splits):
        part = split.removeprefix("train_sample_")
        own = chains.filter(pc.equal(chains[PART], part)) if PART in chains.column_names else chains
        is_among = pc.all(pc.is_in(whole_chains(splits[split]), whole_chains(own))).as_py()
        if not (may_be_as_built and is_among):
            found[split] = evenly_spaced(own, TRAIN_SAMPLE_ROWS)
    return found


def _build(data: ChainDataset, origins: list[Described], edit: str) -> dict[str, Any]:
    """An edit of an edit goes back to what was built. The settings say how the rows began, if they have one origin."""
    origins = list({origin["fingerprint"]: origin for origin in origins}.values())  # each split names its own
    records = [each for origin in origins for each in origin["build"].get(EDITED_FROM, [origin_record(origin)])]
    records = list({record["fingerprint"]: record for record in records}.values())
    build = {"command": MIX if data.is_mixture else data.task.command or data.task.name, "settings": {}}
    if len(records) == 1 and "parts" not in records[0]["build"]:
        build = records[0]["build"]
    edits = [*(each for origin in origins for each in edits_of(origin["build"])), edit]
    is_by_hand = edit == IN_PYTHON and not any(EDITS in origin["build"] for origin in origins)
    teachers = [each for origin in origins for each in origin["build"].get(TEACHERS, ())]
    build = build | {EDITED_FROM: records} | ({} if is_by_hand else {EDITS: edits})
    return build | ({TEACHERS: teachers} if teachers else {})


def _notes(given: Mapping[str, pa.Table], data: ChainDataset) -> Iterator[str]:
    for split in (split for split in given if split not in data.splits):
        yield f"{split} has no row left, and is dropped."
    for split, (_, not_scored) in data.sifted.items():
        if trained := not_scored.get("trained"):
            yield f"{trained:,} questions of {split} occur in training, and will not be scored."


def edited_dataset(
    tables: Mapping[str, pa.Table], origins: list[Described], teacher_questions: np.ndarray, edit: str = IN_PYTHON
) -> ChainDataset:
    """`origins` describe the datasets that the rows are known to come from. One that has these very rows is kept.

    `teacher_questions` are those of all of them, and `edit` tells the readers of its card what was done to them.
    """
    require(
        len(tables.get("train", ())),
        "The dataset has no rows in `train`. Keep some, even to test on it: they say what the task's words are.",
    )
    splits = {split: _typed(split, table) for split, table in tables.items() if len(table)}
    as_given = ChainDataset(splits)
    for origin in (origin for origin in origins if origin["fingerprint"] == as_given.fingerprint):
        as_built = {split: splits[split] for split in origin["splits"]}
        record = {key: origin[key] for key in ("build", "graph_fingerprint", "noise", "counts")}
        return ChainDataset(as_built, **record, teacher_questions=teacher_questions)
    with_empty = {split: splits.get(split, splits["train"].slice(0, 0)) for split in tables}
    return checked_edit(with_empty, origins, teacher_questions, edit)


def checked_edit(
    tables: Mapping[str, pa.Table], origins: list[Described], teacher_questions: np.ndarray, edit: str
) -> ChainDataset:
    """Rows that have a dataset's types, as a new dataset even if the edit changed none of them."""
    splits = with_same_columns(tables)
    splits = {split: table for split, table in _with_new_samples(splits, not origins).items() if len(table)}
    require(not all(map(is_training, splits)), "The dataset has no test rows left. Keep at least one test split.")
    _check_one_task(splits)
    check_clean_tests(splits)
    data = ChainDataset(splits, teacher_questions=teacher_questions)
    for part in data.each:
        _check_rows(part)
    data.check_tests()
    data = replace(
        data,
        build=_build(data, origins, edit),
        graph_fingerprint=None if data.is_mixture else held_out_fingerprint(data),
        noise=measured_noise(data),
        notes=tuple(_notes(tables, data)),
    )
    return with_misread_counted(data)
