"""A model in its files: a run's, a checkpoint's, or any other in a folder or on the Hub."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from transformers import PreTrainedModel

from hf_cot.core.errors import HfCotError
from hf_cot.models.identity import check_base
from hf_cot.models.isolation import isolated
from hf_cot.models.loading import default_device, load_for_inference, load_model, load_tokenizer
from hf_cot.store.checkpoints import damage
from hf_cot.store.layout import ADAPTER_CONFIG, EARLY_WEIGHTS, checkpoint_folders
from hf_cot.store.runs import RECORD, RunRecord


def holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG))


def _run_above(folder: Path) -> Path | None:
    """The run of which the folder is a checkpoint, or early weights."""
    parent = folder.resolve().parent
    run = parent.parent if parent.name == EARLY_WEIGHTS and not (parent / RECORD).is_file() else parent
    return run if (run / RECORD).is_file() and folder.resolve() in checkpoint_folders(parent).values() else None


def belongs_to_run(folder: Path) -> bool:
    """Whether the folder is a run or one of its checkpoints."""
    return (folder / RECORD).is_file() or _run_above(folder) is not None


def run_of(folder: Path) -> RunRecord:
    """The run that a folder of weights belongs to: the folder itself, or the one above if it is a checkpoint."""
    return RunRecord.open(folder if (folder / RECORD).is_file() else _run_above(folder) or folder)


def open_weights(folder: Path) -> RunRecord:
    """`run_of`, once it is sure that the weights are whole."""
    run = run_of(folder)
    if run.folder != folder:
        if problem := damage(folder):
            raise HfCotError(f"{folder} is damaged: {problem}. Use another checkpoint.")
        return run
    if not (run.finished or run.checkpoint):
        newest = [f", or name a checkpoint such as {path}" for path in checkpoint_folders(folder).values()][-1:]
        raise HfCotError(f"The run in {folder} has not finished. Run its command again to resume it{''.join(newest)}.")
    return run


@dataclass
class SavedModel:
    name: str
    """Its folder or repo."""
    trust_remote_code: bool
    run: RunRecord | None = None
    typed: str = ""
    """What the user called it, which a server may call it too."""
    attention: str | None = None
    device: torch.device = field(default_factory=default_device)
    """That of a run's model."""
    kept_in: Path | None = None
    """The file that keeps what it writes. Whoever saves the result removes it."""

    def __post_init__(self) -> None:
        self.tokenizer = load_tokenizer(self.name, trust_remote_code=self.trust_remote_code)

    @cached_property
    @isolated()
    def model(self) -> PreTrainedModel:
        """A run's has the dtype that it was trained in. On a GPU, one that was tuned in bf16 also runs in bf16."""
        if self.run is None:
            return load_for_inference(self.name, self.trust_remote_code, self.attention)
        settings, weights = self.run.settings, Path(self.name)
        half = settings["model_name_or_path"] and settings["bf16"] and self.device.type != "cpu"
        dtype = "bfloat16" if half else settings["dtype"]
        # Kernels for a GPU are not carried to another machine, but a run that had to avoid them all still does.
        attention = self.attention or ("eager" if settings.get("attn_implementation") == "eager" else None)
        check_base(self.run, weights)
        model = load_model(self.name, self.trust_remote_code, dtype=dtype, attn_implementation=attention)
        if self.run.finished or weights != self.run.folder:
            self.run.check_unchanged()
        return model.to(self.device)
