"""The parts of a split that are also scored by themselves: its rows of each size, and of each `type`."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.chains import ChainDataset, before_noise, row_batches
from hf_cot.data.mixture import PART, Mixture
from hf_cot.plugins.task import HOP, Chain, Task
from hf_cot.plugins.task_protocols import HasSizes, size_rule
from hf_cot.store.runs import is_sample

# A column with more values than this is no list of sources.
MAX_TYPES = 12


class Group(NamedTuple):
    name: str
    members: list[int]
    """Row numbers."""
    size: int | None = None


def rows_by_size(task: Task, rows: Sequence[Chain]) -> list[Group]:
    """With names such as `20digit`, from the smallest size up. Noise changes no row's size."""
    by_size, size_of = defaultdict(list), size_rule(task)
    for index, row in enumerate(rows):
        by_size[size_of(before_noise(dict(row)))].append(index)
    return [Group(f"{size}{task.size_unit}", by_size[size], size) for size in sorted(by_size)]


def row_groups(task: Task, splits: Mapping[str, Sequence[Chain]]) -> dict[str, list[Group]]:
    """Hop counts are told apart where a split mixes them. Other sizes are in every test, if the splits have two."""
    if isinstance(task, Mixture):
        by_part = {
            name: {split: rows for split, rows in splits.items() if rows[0][PART] == name} for name in task.parts
        }
        found = {
            split: own for name, rows in by_part.items() for split, own in row_groups(task.parts[name], rows).items()
        }
        return {split: found[split] for split in splits}
    sizes = {split: rows_by_size(task, rows) if task.exact_steps else [] for split, rows in splits.items()}
    several, groups = len({group.size for found in sizes.values() for group in found}) > 1, {}
    for split, rows in splits.items():
        apart = len(sizes[split]) > 1 if task.size_unit == HOP else several and not is_sample(split)
        types = rows_by_type([row.get("type") for row in rows])
        groups[split] = [*(sizes[split] if apart else ()), *(Group(*each) for each in types.items())]
    return groups


def rows_by_type(types: Sequence[object]) -> dict[str, list[int]]:
    """Row numbers by type, with names fit for a metric's key. Empty unless the rows mix a few types."""
    by_value = defaultdict(list)
    for index, value in enumerate(types):
        if isinstance(value, str) and re.search(r"[^\W_]", value):
            by_value[re.sub(r"[\s_-]+", "_", value.lower()).strip("_")].append(index)
    groups: dict[str, list[int]] = {}
    for value, members in sorted(by_value.items()) if 1 < len(by_value) <= MAX_TYPES else ():
        groups[free_name(re.sub(r"[\W_]+", "_", value).strip("_"), groups.__contains__)] = members
    return groups


def free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """A user's value never takes a key that has a meaning already: `C#` and `C++` are `c` and `c_type`."""
    while is_taken(name):
        name += "_type"
    return name


def size_record(data: ChainDataset) -> dict[str, Any] | None:
    """What a report needs for accuracy against size: the `trained` range with any `gaps`, and splits of one size.

    A mixture has a record for each of its `parts`, with the names of its `tests`.
    """
    if data.is_mixture:
        records = ((size_record(part), list(part.evaluation_splits)) for part in data.each)
        return {"parts": [record | {"tests": tests} for record, tests in records if record]}
    task = data.task

    def sizes(table: pa.Table) -> set[int]:
        if not isinstance(task, HasSizes):  # the default needs no row as Python objects, which for millions takes long
            steps = pc.coalesce(*(pc.list_value_length(table[name]) for name in ("clean_steps", "steps")))
            return {count + 1 for count in steps.unique().to_pylist()}
        return {task.size(before_noise(row)) for batch in row_batches(table) for row in batch}

    if not task.exact_steps:
        return None
    trained, tested = sizes(data.splits["train"]), {name: sizes(rows) for name, rows in data.evaluation_splits.items()}
    of_splits = {split: min(found) for split, found in tested.items() if len(found) == 1}
    record = {"unit": task.size_unit, "trained": [min(trained), max(trained)], "splits": of_splits}
    gaps = [size for size in range(min(trained), max(trained)) if size not in trained]
    return record | ({"gaps": gaps} if gaps else {})
