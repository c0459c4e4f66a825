"""Records and configs as they may be published: without the paths of the machine that wrote them."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from hf_cot.core.hub.names import hub_name

_PATH_KEY = re.compile(r"(^|_)(path|file|dir|folder)$|^model_config$")
_ROOTED = re.compile(r"(~|\.\.?|[A-Za-z]:)?[/\\]")


def local(path: str) -> str:
    """The last part alone, marked so that nobody takes it for a Hub id."""
    return path if path.startswith("local:") else f"local:{PureWindowsPath(path).name}"


def is_local(name: str) -> bool:
    return name.startswith("local:") or name.endswith(".json") or bool(_ROOTED.match(name)) or hub_name(name) is None


def public_config(value: Any, key: str = "") -> Any:
    """Only keys that name a file are looked at: a tokenizer's other values may be any text."""
    if isinstance(value, dict):
        return {name: public_config(item, name) for name, item in value.items()}
    if not (value and isinstance(value, str) and _PATH_KEY.search(key) and is_local(value)):
        return value
    # A tokenizer that is told no `vocab_file` takes the one beside it.
    return None if key.endswith("_file") else local(value)


def public_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's flags. Any of them may have been given a path."""
    return {
        key: local(value) if isinstance(value, str) and _ROOTED.match(value) else value
        for key, value in public_config(settings).items()
    }


def source_label(source: str) -> str:
    """A source as a card may show it: a Hub id whole, a local path by its last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else source


def source_labels(sources: list[str]) -> dict[str, str]:
    """Labels for sources that one command names: local paths from the nearest folder that holds them all."""
    paths = {source: path.resolve() for source in sources if (path := Path(source).expanduser()).exists()}
    root = os.path.commonpath([path.parent for path in paths.values()]) if paths else ""
    return {source: paths[source].relative_to(root).as_posix() if source in paths else source for source in sources}


def _shortened(names: list[str]) -> dict[str, str]:
    """A dataset names its sources from the folder that holds them all, which may be the root. Longest first."""

    def shortest(name: str) -> str:
        """The last parts that tell it from every other source."""
        parts = name.split("/")
        endings = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
        others = [f"/{other}" for other in names if other != name]
        return next((end for end in endings if not any(other.endswith(f"/{end}") for other in others)), name)

    # What follows an @ is a revision on the Hub, such as refs/convert/parquet.
    deep = [name for name in names if name.count("/") > 1 and not re.match(r"[^/]+/[^/]+@refs/", name)]
    return {name: shortest(name) for name in sorted(deep, key=len, reverse=True)}


def with_short_sources(text: str, names: list[str]) -> str:
    for name, short in _shortened(names).items():
        text = text.replace(name, short)
    return text
