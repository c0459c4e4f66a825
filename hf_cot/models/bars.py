"""Keeping transformers' own progress bars out of the way."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers.utils.logging import set_tqdm_hook


@contextmanager
def without_library_bars() -> Iterator[None]:
    """transformers draws a bar for every save and load, which would break up the run's own. Downloads keep theirs."""
    previous = set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)
