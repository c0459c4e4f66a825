"""What tells a model from another of the same name: its commit on the Hub, or a hash of its files."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from hf_cot.core.errors import require
from hf_cot.core.files import read_json
from hf_cot.core.hub.names import model_name
from hf_cot.core.hub.pull import model_file
from hf_cot.core.runs import TOKENIZER_FILES, RunRecord
from hf_cot.models.loading import ADAPTER_CONFIG

_FILES = ("*.safetensors", "*model*.bin", "config.json", ADAPTER_CONFIG, *TOKENIZER_FILES)


@cache
def _file_digest(path: Path, *stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def files_digest(paths: Iterable[Path]) -> str:
    """A process reads each file once, unless it changes."""
    stamped = ((path.resolve(), path.stat()) for path in sorted(paths))
    digests = (_file_digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stamped)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def model_identity(name: str, revision: str | None = None) -> dict[str, str]:
    """`commit` or `files`, and for an adapter also its base model's. Empty if there is no such model."""
    if on_hub := model_name(name, revision):
        config = model_file(on_hub, "config.json") or model_file(on_hub, ADAPTER_CONFIG)
        folder, identity = (config.parent, {"commit": config.parent.name}) if config else (None, {})
    else:
        folder = Path(name).expanduser()
        files = {path for pattern in _FILES for path in folder.glob(pattern)}
        identity = {"files": files_digest(files)} if files else {}
    return identity | (_adapter_base(folder) if folder and (folder / ADAPTER_CONFIG).is_file() else {})


def base_identity(name: str, revision: str | None) -> dict[str, str]:
    """As a run's `sources` have it."""
    return {f"base_{key}": value for key, value in model_identity(name, revision).items()}


def _adapter_base(adapter: Path) -> dict[str, str]:
    config = read_json(adapter / ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    return base_identity(name, config.get("revision")) if name else {}


def check_base(run: RunRecord, weights: Path) -> None:
    """An adapter pins the commit of a base model on the Hub. One in a folder may have been replaced."""
    if run.settings.get("use_peft") and (trained_on := run.sources.get("base_files")):
        require(
            _adapter_base(weights).get("base_files", trained_on) == trained_on,
            f"The base model {read_json(weights / ADAPTER_CONFIG)['base_model_name_or_path']} has changed since "
            f"{run.folder} was trained on it, so the adapter no longer fits it. Restore that model, or train again.",
        )
