"""What tells a model from another of the same name: its commit on the Hub, or a hash of its files."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from hf_cot.core.errors import require
from hf_cot.core.hub.names import model_name
from hf_cot.store.layout import ADAPTER_CONFIG, TOKENIZER_FILES
from hf_cot.store.pull import model_file
from hf_cot.store.runs import RunRecord

_FILES = ("*.safetensors", "*model*.bin", "modeling_*.py", "tokenizer.model", "*config.json", *TOKENIZER_FILES)


@cache
def _file_digest(path: Path, *stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def files_digest(paths: Iterable[Path]) -> str:
    """A process reads each file once, unless it changes."""
    stamped = ((path.resolve(), path.stat()) for path in sorted(paths))
    digests = (_file_digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stamped)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _base_of(folder: Path) -> tuple[str, str | None] | None:
    """A finished sweep asks this of its models, and need not wait for torch unless one is an adapter."""
    if not (folder / ADAPTER_CONFIG).exists():
        return None

    from hf_cot.models.loading import adapter_base

    return adapter_base(str(folder))


def model_identity(name: str, revision: str | None = None) -> dict[str, str]:
    """`commit` or `files`, and for an adapter also its base model's. Empty if there is no such model."""
    if on_hub := model_name(name, revision):
        config = model_file(on_hub, "config.json") or model_file(on_hub, ADAPTER_CONFIG)
        folder, identity = (config.parent, {"commit": config.parent.name}) if config else (None, {})
    else:
        folder = Path(name).expanduser()
        files = {path for pattern in _FILES for path in folder.glob(pattern)}
        identity = {"files": files_digest(files)} if files else {}
    base = _base_of(folder) if folder else None
    return identity | (base_identity(*base) if base else {})


def base_identity(name: str, revision: str | None) -> dict[str, str]:
    """As a run's `sources` have it."""
    return {f"base_{key}": value for key, value in model_identity(name, revision).items()}


def check_base(run: RunRecord, weights: Path) -> None:
    """An adapter pins the commit of a base model on the Hub. One in a folder may have been replaced."""
    if (trained_on := run.sources.get("base_files")) and (base := _base_of(weights)):
        require(
            base_identity(*base).get("base_files", trained_on) == trained_on,
            f"The base model {base[0]} has changed since "
            f"{run.folder} was trained on it, so the adapter no longer fits it. Restore that model, or train again.",
        )
