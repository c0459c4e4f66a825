"""Libraries that only some commands need."""

from importlib import import_module
from typing import Any

from hf_cot.core.errors import HfCotError


def import_extra(module: str, extra: str, use: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise HfCotError(
            f"{use} needs the `{module}` package, from hf_cot's `{extra}` extra. Install it: pip install {module}"
        ) from None
