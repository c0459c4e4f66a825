"""The record that says how a run was made, and the results that are read through it."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, read_json_lines, read_record, write_bytes, write_json
from hf_cot.core.hub.local_paths import public_settings
from hf_cot.plugins.form import Form
from hf_cot.plugins.method import DEFAULT_METHOD
from hf_cot.plugins.task import Reasoning
from hf_cot.store.layout import (
    EVAL_RESULTS,
    EVAL_SCORES,
    EVAL_SETTINGS,
    EVALUATIONS,
    HISTORY,
    PULLED_RESULTS,
    TRAIN_RESULTS,
    TRAINED_QUESTIONS,
    result_folders,
)
from hf_cot.store.migrations import (
    migrated_log,
    migrated_run,
    migrated_scores,
    migrated_settings,
    migrated_train_results,
)
from hf_cot.store.scores import ScoreSheet

FORMAT_VERSION = 2
# The rules by which outputs become scores: the judge, the default limits, and which questions are left out.
SCORING = 2
SHARED_GPU = "train_shared_gpu"
RECORD = "hf_cot_run.json"
EVAL_FORMAT_VERSION = 2
EXTENDED = (
    "this run began as a shorter one. Unless its learning rate is constant, it differs from a run that had this length "
    "from the start."
)
_RECORDED = ("id", "finished", "extended_from", "scoring", "sources", "settings", "dataset", "versions")


def saved_scores(folder: Path, splits: Iterable[str] = ()) -> ScoreSheet:
    """Those of the evaluation in a folder. `splits` are any that it is known to have."""
    return migrated_scores(folder / EVAL_SCORES, EVAL_FORMAT_VERSION, splits)


class SavedEvaluation(NamedTuple):
    folder: Path
    settings: dict[str, Any]
    scores: ScoreSheet
    is_final: bool

    @property
    def dataset(self) -> str:
        """The start of its dataset's fingerprint, as that dataset's own record has it."""
        return self.settings.get("dataset_source", self.settings["dataset_fingerprint"])[:8]


@dataclass
class RunRecord:
    folder: Path
    settings: dict[str, Any]
    """Every flag's resolved value, and `world_size`."""

    dataset: dict[str, Any]
    """What `describe` says of the rows trained on, noise included, and under `source` where they came from."""

    finished: bool = False
    versions: dict[str, str] | None = None
    id: str = ""
    """The same over every start of one run, and in each of its revisions on the Hub."""

    checkpoint: dict[str, Any] | None = None
    """Only in a revision that holds a checkpoint: its `step`, and a hash of its `weights`."""

    extended_from: list[dict[str, float]] = field(default_factory=list)
    """Each shorter length that the run had before. Its steps up to there followed that length's schedule."""

    sources: dict[str, str] = field(default_factory=dict)
    """What gave it beside its settings and rows: hashes of plug-ins' code, its base model and its teacher."""

    scoring: int = SCORING
    """That of its saved scores."""

    @classmethod
    def open(cls, folder: Path) -> "RunRecord":
        require(folder.is_dir(), f"There is no run folder {folder}. Check the path, or train one with `hf-cot train`.")
        require((folder / RECORD).is_file(), f"{folder} is not an hf_cot run: it has no {RECORD}. Name a run's folder.")
        try:
            record = migrated_run(read_record(folder / RECORD, FORMAT_VERSION), folder)
            parts = {name: record[name] for name in _RECORDED}
        except KeyError as error:
            raise HfCotError(f"{folder / RECORD} has lost its {error}. Restore it from a copy.") from None
        return cls(folder, checkpoint=record.get("checkpoint"), **parts)

    def record(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _RECORDED}
        return {"format_version": FORMAT_VERSION, **parts} | (
            {"checkpoint": self.checkpoint} if self.checkpoint else {}
        )

    def save(self) -> None:
        write_json(self.folder / RECORD, self.record())

    def save_trained_questions(self, hashes: Any) -> None:
        import numpy as np

        np.save(content := io.BytesIO(), hashes)
        write_bytes(self.folder / TRAINED_QUESTIONS, content.getvalue())

    @property
    def length(self) -> tuple[str, float]:
        """The flag that says how long it trains, and its value."""
        flag = "max_steps" if self.settings["max_steps"] > 0 else "num_train_epochs"
        return flag, self.settings[flag]

    def has_gone_on(self) -> bool:
        """Whether the run in its folder has been given more steps since this record was read."""
        now = RunRecord.open(self.folder)
        require(now.id == self.id, f"The run in {self.folder} was replaced after it was opened. Load it again.")
        return now.length != self.length

    def check_unchanged(self) -> None:
        require(not self.has_gone_on(), f"The run in {self.folder} was extended after it was opened. Load it again.")

    @property
    def judged_by_earlier_rules(self) -> bool:
        """Whether its saved scores are of text. A model from scratch is matched token by token under every rule."""
        return self.scoring < SCORING and bool(self.settings["model_name_or_path"])

    @property
    def method(self) -> str:
        return self.settings["method"]

    @property
    def method_settings(self) -> dict[str, Any]:
        """For a card or a report, which need no plug-in: the method, its own flags, and the run it started from."""
        names = ["method", *self.dataset["method_flags"], *(["init_from"] if self.settings["init_from"] else [])]
        return public_settings({name: self.settings[name] for name in names})

    @property
    def teachers(self) -> dict[str, str]:
        """The models that its method learnt from, by the setting that names each."""
        return {flag: self.settings[flag] for flag in self.dataset.get("teacher_flags", ())}

    @property
    def writes(self) -> Reasoning:
        """How its model is asked and judged. One that was trained on chains may have learnt to write none."""
        return self.settings.get("writes", self.settings["reasoning"])

    @property
    def form(self) -> Form:
        return Form.of(self.settings)

    @property
    def modes(self) -> tuple[Reasoning, ...]:
        """The ways in which its model can be asked, the usual one first."""
        return ("cot", "direct") if self.form.has_modes else (self.writes,)

    @property
    def kind(self) -> str:
        """A short name for how it was trained: `cot`, `cot, reversed`, or `latent, direct`."""
        reasoning = ", ".join([self.settings["reasoning"], *self.form.words])
        return reasoning if self.method == DEFAULT_METHOD else f"{self.method}, {reasoning}"

    @property
    def is_plain(self) -> bool:
        """Whether it was trained in the paper's way: supervised, with the usual loss, form and rows, from no run."""
        is_changed = self.settings["init_from"] or self.is_on_clean_rows or self.settings["loss_type"] == "dft"
        return self.method == DEFAULT_METHOD and self.form.is_plain and not is_changed

    @property
    def is_on_clean_rows(self) -> bool:
        """Whether it left out the rows that noise changed."""
        return bool(self.settings.get("clean_rows_only"))

    @property
    def parts(self) -> dict[str, dict[str, str]]:
        """By name, the `task` and `style` of each part of its dataset. Empty unless that is a mixture."""
        return self.dataset.get("parts", {})

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(part["task"] for part in self.parts.values())) or [self.dataset["task"]]

    @property
    def noise(self) -> tuple[str, float]:
        """Its target and ratio."""
        noise = self.dataset["noise"]
        return (noise["target"], noise["ratio"]) if noise else ("steps", 0.0)

    @property
    def has_carried_noise(self) -> bool:
        return "carried" in (self.dataset["noise"] or {})

    @property
    def shortcuts(self) -> dict[str, dict[str, float]]:
        """By split and rule, what is scored without reasoning."""
        return self.dataset["shortcuts"]

    @property
    def token_limit(self) -> int:
        """The default limit of the question that its card shows."""
        return self.dataset["example"]["max_new_tokens"]

    @property
    def stretch(self) -> float:
        """How many times the task's token limit its teachers' chains need."""
        return self.dataset.get("stretch", 1)

    @property
    def train_rows(self) -> int:
        """The rows that it trains on, which are fewer than its dataset's if some are too long."""
        return self.dataset["rows_trained"]

    @property
    def batch_rows(self) -> int:
        """The rows of one step, on all ranks. With packing, each holds several."""
        sizes = ("per_device_train_batch_size", "gradient_accumulation_steps", "world_size")
        return math.prod(self.settings[name] for name in sizes)

    @property
    def pulled_from(self) -> str | None:
        """The repo, if the folder is a snapshot in the Hub's cache."""
        place = re.search(r"/models--([^/]+)/snapshots/[0-9a-f]{40}$", self.folder.absolute().as_posix())
        return place[1].replace("--", "/") if place else None

    @property
    def merged_checkpoint(self) -> bool:
        """Whether it is an adapter's checkpoint, merged into the base model."""
        return self.settings.get("merged_from", "").startswith("checkpoint-")

    @property
    def results_folder(self) -> Path:
        """Where later commands save. The Hub's cache is never written to."""
        return PULLED_RESULTS / self.pulled_from if self.pulled_from else self.folder

    def step_of(self, weights: Path) -> int | None:
        """None for the final model."""
        if weights != self.folder:
            return int(weights.resolve().name.removeprefix("checkpoint-"))
        return self.checkpoint["step"] if self.checkpoint else None

    def name_of(self, weights: Path) -> str:
        """What the results of some weights are filed under. A revision can move, so its commit is part of it."""
        step = self.step_of(weights)
        name = "final" if step is None else f"checkpoint-{step}"
        return f"{name}-{self.folder.absolute().name[:8]}" if self.pulled_from else name

    def later_results(self, part: str) -> list[Path]:
        """Its folders in `analyses/` or `evaluations/`."""
        return result_folders(self.results_folder / part, self.name_of(self.folder) if self.pulled_from else None)

    def is_final(self, step: int | None, of_checkpoint: bool) -> bool:
        """Whether a result is of its final model, and not of a checkpoint or an earlier end."""
        return not of_checkpoint and step == self.final_step

    def later_evaluations(self) -> Iterator[SavedEvaluation]:
        for folder in self.later_results(EVALUATIONS):
            if not (folder / EVAL_RESULTS).is_file():
                continue
            settings = migrated_settings(folder / EVAL_SETTINGS, self.dataset["fingerprint"], self.final_step)
            is_final = self.is_final(settings["step"], settings["of_checkpoint"])
            yield SavedEvaluation(folder, settings, saved_scores(folder, self.dataset["splits"]), is_final)

    def history(self) -> list[dict[str, Any]]:
        """Each log, with a `ScoreSheet` as its `scores`. That is empty unless the log is of an evaluation."""
        lines = read_json_lines(self.folder / HISTORY) if (self.folder / HISTORY).is_file() else []
        logs = (migrated_log(line, self.dataset["splits"]) for line in lines)
        return [log | {"scores": ScoreSheet.from_records(log["scores"])} for log in logs]

    def evaluations(self) -> list[dict[str, Any]]:
        """The logs of those made during training so far."""
        return [entry for entry in self.history() if entry["scores"].rows]

    @property
    def has_scores(self) -> bool:
        """A merged adapter has none of its own."""
        return self.finished and (self.folder / EVAL_RESULTS).is_file()

    def scores(self) -> ScoreSheet:
        """Those that training saved at its end."""
        return saved_scores(self.folder, self.dataset["splits"])

    @property
    def final_step(self) -> int | None:
        """None until it has been trained to its end."""
        return self.train_results()["train_steps"] if (self.folder / TRAIN_RESULTS).is_file() else None

    def cost(self, with_earlier: bool = True) -> dict[str, float | None]:
        """The `tokens` that a finished run trained on and sampled, and its `seconds` without evaluation.

        None where that is not on record.
        """
        results = self.train_results()
        trained = results["train_tokens"]
        tokens = None if trained is None else trained + results.get("sampled_tokens", 0)
        seconds = None if results.get(SHARED_GPU) else results["train_runtime"] - results["train_eval_runtime"]
        own: dict[str, Any] = {"tokens": tokens, "seconds": seconds}
        if not (with_earlier and self.settings["init_from"]):
            return own
        before = {name: results.get(f"earlier_{name}") for name in own}
        return {name: None if None in (value, before[name]) else value + before[name] for name, value in own.items()}

    def train_results(self) -> dict[str, Any]:
        return migrated_train_results(read_json(self.folder / TRAIN_RESULTS))
