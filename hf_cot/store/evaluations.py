"""Evaluations outside any run of a study: of an arm that trains nothing, an untuned model, or any other."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hf_cot.core.blocks import Label, Record, distinct
from hf_cot.core.hub.local_paths import is_local, local, source_labels
from hf_cot.store.layout import EVAL_RESULTS, EVAL_SCORES, EVAL_SETTINGS, PREDICTIONS
from hf_cot.store.migrations import migrated_own_settings
from hf_cot.store.runs import RECORD, RunRecord, saved_scores
from hf_cot.store.scores import ScoreSheet

_MAY_BE_PATHS = ("model", "dataset", "server_model")
# A server's address is not for sharing, and the others have columns of their own in tidy results.
_NOT_SHOWN = ("server", "sources", "step", "of_checkpoint")
# These are hashes or follow from other settings, so they would only lengthen a label.
_NOT_IN_A_LABEL = ("model", "run_id", "dataset_fingerprint", "dataset_source", "server_id", "dtype")
# The training flag that stands for a setting, where their names differ.
_AS_FLAGS = {"model": "model_name_or_path", "style": "chain_style", "max_samples": "max_eval_samples"}
# Beside the model and its prompts, these may tell one arm from another.
_OF_AN_ARM = ("shots", "max_samples", "max_new_tokens", "samples", "temperature", "server_model", "dataset_fingerprint")
# A further evaluation of an arm has these as the arm has them, unless it names others.
_INHERITED = ("reasoning", "shots", "seed", "server_id", "attn_implementation")


@dataclass
class Evaluated:
    folder: Path
    """It holds the scores, and `predictions/`."""

    settings: Record
    """Those of eval_settings.json. Only a model that is no run has `model`, `reasoning`, `style` and `dataset`."""

    scores: ScoreSheet
    is_untuned: bool = False
    """Whether a sweep made it, of the model that its runs start from."""

    label: Label = Label("", {})  # noqa: RUF009
    """No other evaluation of the study has the same."""

    run_name: str = ""
    """Only one seed of an arm of a sweep has such a name, as a run that trains has its folder's."""

    seed: int | None = None
    """That arm's, if its scores depend on one."""

    further: list["Evaluated"] = field(default_factory=list)
    """What the section `evaluate` of that sweep gave."""

    @classmethod
    def open(cls, folder: Path, is_untuned: bool = False) -> "Evaluated":
        return cls(folder, migrated_own_settings(folder / EVAL_SETTINGS), saved_scores(folder), is_untuned)

    @property
    def public_settings(self) -> Record:
        """Those that were given, without local paths, and with the hashes of the weights and the code."""
        given = {name: value for name, value in self.settings.items() if value is not None and name not in _NOT_SHOWN}
        given |= {name: local(given[name]) for name in _MAY_BE_PATHS if name in given and is_local(given[name])}
        seed = "shots_seed" if given.get("shots") else "sampling_seed"
        return {seed if name == "seed" else name: given[name] for name in given} | self.settings["sources"]

    @property
    def flags(self) -> Record:
        """Its settings beside a run's. That of an earlier run may not say which model that is, or how it is asked."""
        given = self.public_settings
        names = (*(name for name in ("model", "reasoning", "style") if name in given), *_OF_AN_ARM)
        return {_AS_FLAGS.get(name, name): given.get(name) for name in names}

    def beyond(self, own: "Evaluated") -> Record:
        """The settings of a further evaluation, without those that it only has from its arm's `own`."""
        same = {name for name in _INHERITED if self.settings.get(name) == own.settings.get(name)}
        return {name: value for name, value in self.settings.items() if name not in same}

    def is_on_data_of(self, run: RunRecord) -> bool:
        tested = self.settings.get("dataset_source", self.settings.get("dataset_fingerprint"))
        return tested in (run.dataset["fingerprint"], run.dataset["source"]["fingerprint"])


def holds_evaluation(folder: Path) -> bool:
    """Trainer's own scripts also write an eval_results.json, and nothing beside it."""
    has_more = any((folder / name).exists() for name in (EVAL_SCORES, EVAL_SETTINGS, PREDICTIONS))
    return has_more and (folder / EVAL_RESULTS).is_file() and not (folder / RECORD).exists()


def evaluations_in(folder: Path) -> list[Evaluated]:
    return [Evaluated.open(path) for path in sorted(folder.glob("*")) if holds_evaluation(path)]


def _words(each: Evaluated, varied: Record, place: str) -> str:
    """Its model, and its value of each setting that varies. A run's evaluation does not record the run's name."""
    if "model" not in each.settings:
        return place
    hidden = (*_NOT_IN_A_LABEL, *each.settings["sources"])
    shown = {name: value for name, value in varied.items() if value is not None and name not in hidden}
    apart = (value if name == "reasoning" else f"{name} {value}" for name, value in shown.items())
    return ", ".join([each.public_settings["model"], *["untuned"] * each.is_untuned, *apart])


def give_labels(evaluations: list[Evaluated]) -> None:
    """Two that would have the same label get the names of their folders too."""
    settings = [each.public_settings for each in evaluations]
    names = distinct(name for own in settings for name in own)
    varied = [name for name in names if len({repr(own.get(name)) for own in settings}) > 1]
    columns = [{name: own.get(name) for name in varied} for own in settings]
    places = list(source_labels([str(each.folder) for each in evaluations]).values())
    texts = list(map(_words, evaluations, columns, places))
    counts = Counter(texts)
    for each, text, own, place in zip(evaluations, texts, columns, places, strict=True):
        each.label = Label(text if counts[text] == 1 else f"{text} ({place})", own)
