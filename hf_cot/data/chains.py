"""A dataset in memory: Arrow tables of chains by split, and what built them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.forms import in_form, with_direct_prompts
from hf_cot.data.mixture import OWN_STYLES, PART, Mixture, part_names, rows_by_part
from hf_cot.data.own_style import in_run_style
from hf_cot.data.sameness import NO_QUESTIONS, all_of, are_first, is_among, trained_hashes
from hf_cot.plugins.builds import TEACHERS
from hf_cot.plugins.form import Form
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Reasoning, StepsIn, Task
from hf_cot.store.scores import direct_split
from hf_cot.store.split_names import is_training

# Rows become Python objects only this many at a time, so memory does not grow with the dataset.
BATCH_ROWS = 20_000
# Follows a split's name among a dataset's counts.
LEFT_OUT_AS_TRAINED = "questions_left_out_as_trained"

_Value = TypeVar("_Value")


class Sifted(NamedTuple):
    rows: pa.Table
    not_scored: dict[str, int]
    """How many other rows were `trained`, and how many `repeated` a question. Only counts above 0 are here."""


class LeftOut(NamedTuple):
    """A row of a source that is in no split."""

    place: str
    reason: str
    ending: str


@dataclass(frozen=True)
class ChainDataset:
    splits: dict[str, pa.Table]
    build: dict[str, Any] = field(default_factory=dict)
    """`command` (the word after `hf-cot data`) and its `settings`; and the records of any datasets that it mixes, as
    `parts`, or that it was `edited_from`."""

    graph_fingerprint: str | None = None
    """Of the facts, what is held out and the tests' seed. The same for any λ, noise and hop counts."""

    noise: dict[str, Any] | None = None
    """`ratio`, `target`, `seed` and the number of `rows` changed, if noise was added. Carried noise also has
    `carried`, and under `splits` the `chains` of each split that it reaches and how many are `wrong`."""

    counts: dict[str, int] = field(default_factory=dict)
    """What became of the rows of a user's sources."""

    teacher_questions: np.ndarray = field(default_factory=NO_QUESTIONS.copy, compare=False)
    """Hashes of the questions that the teachers who wrote its chains were trained on."""

    notes: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    """These two are for whoever builds the dataset. They name local files, so they are not saved."""

    run_style: str | None = None
    """The style of the run which the rows are for, which need not be the dataset's."""

    same_prompt: bool = False
    close_thinking: bool = True
    steps_in: StepsIn | None = None
    form: Form = field(default_factory=Form)
    """These four are that run's flags."""

    run_token_limit: int = 0
    run_stretch: float = 1
    """The limit that followed from the datasets that the run has learnt from, and their teachers' `stretch`."""

    trained: np.ndarray | None = field(default=None, compare=False)
    """Hashes of the questions that its model was trained on, in all its runs. By default, those of `train` and of
    its teachers."""

    @cached_property
    def plain_task(self) -> Task:
        """The task in the run's style, with whole chains in their own order."""
        if self.is_mixture:
            return Mixture({name: part.plain_task for name, part in self._parts.items()}, self.style)
        task = TASKS.get(self.splits["train"]["task"][0].as_py())
        task = in_run_style(task, self.run_style or self.style, self.style)
        return with_direct_prompts(task) if self.same_prompt else task

    @cached_property
    def task(self) -> Task:
        """The task as the run asks it and is judged by it: in the run's style and form."""
        return in_form(self.plain_task, self.form)

    @cached_property
    def training_task(self) -> Task:
        """The same for training rows. One outside the run's share of CoT is written as a direct one."""
        return in_form(self.plain_task, self.form, in_training=True)

    def written_for(self, settings: Mapping[str, Any]) -> "ChainDataset":
        """Its rows as a run with these settings writes them."""
        flags = {name: settings[name] for name in ("same_prompt", "close_thinking")}
        flags |= {"steps_in": settings.get("steps_in")}
        return replace(self, run_style=settings["chain_style"], form=Form.of(settings), **flags)

    def _has_only_facts(self, split: str) -> bool:
        if split not in self.splits:
            return False
        return all(self.task.is_fact(row) for batch in self.splits[split].to_batches(64) for row in batch.to_pylist())

    def in_both_modes(self, by_split: Mapping[str, _Value]) -> dict[str, _Value]:
        """For a run that has two modes, each split also under the name of its direct scores. Facts have one mode."""
        twice = (name for name in by_split if self.form.has_modes and not self._has_only_facts(name))
        again = {direct_split(name): by_split[name] for name in twice}
        for name in again.keys() & by_split.keys():
            raise HfCotError(f"With --cot_share, {name} names the direct scores of another split. Rename that one.")
        return {**by_split, **again}

    def as_built(self) -> "ChainDataset":
        """Its rows and their record, with nothing of any run."""
        return ChainDataset(
            self.splits, self.build, self.graph_fingerprint, self.noise, self.counts, self.teacher_questions
        )

    @cached_property
    def style(self) -> str:
        styles = self.splits["train"]["style"]
        return OWN_STYLES if self.is_mixture and len(styles.unique()) > 1 else styles[0].as_py()

    @property
    def added_noise(self) -> dict[str, Any] | None:
        """The noise that was asked for, which a run must therefore see. A teacher's slips were not."""
        return None if TEACHERS in self.build else self.noise

    @property
    def is_mixture(self) -> bool:
        return PART in self.splits["train"].column_names

    @cached_property
    def _parts(self) -> dict[str, "ChainDataset"]:
        parts = {}
        for name, train in rows_by_part(self.splits["train"]).items():
            own = {
                split: rows for split, rows in self.splits.items() if split != "train" and part_names(rows) == [name]
            }
            origin = self.build.get("parts", {}).get(name, {})
            parts[name] = replace(
                self,
                splits={split: rows.drop_columns(PART) for split, rows in ({"train": train} | own).items()},
                build=origin.get("build", self.build),
                graph_fingerprint=origin.get("graph_fingerprint"),
                run_style=self.run_style or self.style,
            )
        return parts

    @cached_property
    def parts(self) -> dict[str, "ChainDataset"]:
        """Those of a mixture, as datasets. Their splits keep their names, and all parts count as trained."""
        return {name: replace(part, trained=self.trained_questions) for name, part in self._parts.items()}

    @property
    def each(self) -> list["ChainDataset"]:
        """Its parts, or itself."""
        return list(self.parts.values()) or [self]

    @property
    def task_names(self) -> list[str]:
        return self.splits["train"]["task"].unique().to_pylist()

    def part_for(self, row: Mapping[str, Any]) -> "ChainDataset":
        """The part that a row is of, or itself."""
        return self.parts[row[PART]] if self.is_mixture else self

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.splits.items()}

    @cached_property
    def trained_questions(self) -> np.ndarray:
        if self.trained is not None:
            return self.trained
        if self.is_mixture:
            return all_of(part.trained_questions for part in self._parts.values())
        own = trained_hashes(self.task, self.splits["train"])
        return all_of([own, self.teacher_questions]) if len(self.teacher_questions) else own

    def without_facts(self, table: pa.Table, chosen: np.ndarray) -> np.ndarray:
        """A choice of rows, less the facts among them. Those are tested as they were trained."""
        chosen = chosen.copy()
        if self.task.can("is_fact"):
            rows = (row for batch in row_batches(table.filter(chosen)) for row in batch)
            chosen[chosen.nonzero()] = [not self.task.is_fact(row) for row in rows]
        return chosen

    def sift(self, table: pa.Table, is_training: bool = False) -> Sifted:
        """The one place that says which rows a model is scored on: each question once, and none that was trained."""
        if self.is_mixture:
            names = part_names(table)
            require(len(names) == 1 and names[0] in self.parts, f"Give the rows of one part: {', '.join(self.parts)}.")
            return self.parts[names[0]].sift(table, is_training)
        trained = np.zeros(len(table), bool)
        if not is_training:
            trained = self.without_facts(table, is_among(self.task, table, self.trained_questions))
        new = table.filter(~trained)
        rows = new.filter(are_first(self.task, (row for batch in row_batches(new) for row in batch)))
        counts = {"trained": len(table) - len(new), "repeated": 0 if is_training else len(new) - len(rows)}
        return Sifted(rows, {reason: count for reason, count in counts.items() if count})

    @cached_property
    def sifted(self) -> dict[str, Sifted]:
        """Every split but `train`. Trained questions that the build left out are counted too."""
        found = {name: self.sift(table, is_training(name)) for name, table in self.splits.items() if name != "train"}
        for name, (_, not_scored) in found.items():
            if at_build := self.counts.get(f"{name}_{LEFT_OUT_AS_TRAINED}"):
                not_scored["trained"] = not_scored.get("trained", 0) + at_build
        return found

    @property
    def evaluation_splits(self) -> dict[str, pa.Table]:
        """The rows that are scored, of each split that has any."""
        return {name: rows for name, (rows, _) in self.sifted.items() if len(rows)}

    @property
    def has_only_trained_tests(self) -> bool:
        tests = {split for split in self.splits if not is_training(split)}
        return bool(tests) and tests.isdisjoint(self.evaluation_splits)

    def check_tests(self) -> None:
        require(
            not self.has_only_trained_tests,
            "Every test question is one that the model is trained on, here or in a run that it descends from, so none "
            "can be scored. Test on other questions.",
        )

    def scored_rows(self, split: str) -> pa.Table:
        """What a measure of this split is taken on. `train` is given as it is."""
        require(split in self.splits, f"The dataset has no split {split!r}. Choose from {', '.join(self.splits)}.")
        rows = self.splits[split] if split == "train" else self.sifted[split].rows
        require(len(rows), f"The model was trained on every question of {split}, so none can be scored. Ask others.")
        return rows

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every value, whatever the chunking or the Parquet writer."""
        digest = hashlib.sha256()
        for name, table in sorted(self.splits.items()):
            for column in sorted(table.column_names):
                digest.update(f"{name}/{column}/{len(table)}".encode())
                for start in range(0, len(table), 1 << 16):
                    for part in _parts(table[column].slice(start, 1 << 16).combine_chunks()):
                        digest.update(part)
        return digest.hexdigest()[:16]


def _parts(values: pa.Array) -> Iterator[bytes | pa.Buffer]:
    """The lengths (-1 for null) and then the content of an array, as bytes. Both are read from Arrow's buffers."""
    is_list = pa.types.is_list(values.type)
    values = values if is_list or pa.types.is_string(values.type) else values.cast(pa.string())
    lengths = np.full(len(values), -1, "<i8")
    if values.null_count == len(values):
        yield lengths.tobytes()
        return
    places = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else slice(None)
    values = values.drop_null() if values.null_count else values
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    lengths[places] = np.diff(offsets)
    yield lengths.tobytes()
    if is_list:
        yield from _parts(values.flatten())
    elif offsets[-1] > offsets[0]:
        yield values.buffers()[2][offsets[0] : offsets[-1]]


def row_batches(table: pa.Table) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(table), BATCH_ROWS):
        yield table.slice(start, BATCH_ROWS).to_pylist()


def write_rows(task: Task, rows: list[dict[str, Any]], reasoning: Reasoning, style: str) -> tuple[list[str], list[str]]:
    """The prompts and the completions of some rows."""
    pairs = [task.write(row, reasoning, style) for row in rows]
    return [prompt for prompt, _ in pairs], [completion for _, completion in pairs]


def evenly_spaced(table: pa.Table, limit: int | None) -> pa.Table:
    """At most `limit` rows from all over the table, so that each hop count keeps its share."""
    if limit is None or len(table) <= limit:
        return table
    return table.take(np.arange(limit) * len(table) // limit)


def with_steps(table: pa.Table) -> pa.Table:
    return table.filter(pc.list_value_length(table["steps"]).cast(pa.bool_()))


def table_of(rows: Iterable[dict[str, Any]], schema: pa.Schema | None = None) -> pa.Table:
    """Without a schema, the columns are those of the first row, and their types are found from the values."""
    rows, tables = iter(rows), [schema.empty_table()] if schema else []
    while batch := list(islice(rows, BATCH_ROWS)):
        tables.append(pa.Table.from_pylist(batch, schema=schema))
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})


def before_noise(row: dict[str, Any]) -> dict[str, Any]:
    return (
        row if row.get("clean_answer") is None else row | {"steps": row["clean_steps"], "answer": row["clean_answer"]}
    )
