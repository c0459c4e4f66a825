"""The trainers override methods that Trainer does not promise to keep. A release that moves one must be an error."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version
from types import CodeType

from hf_cot.core.errors import require

# What is overridden or called, with the leading parameters that hf_cot relies on.
_OVERRIDDEN = {
    "_load_from_checkpoint": ("resume_from_checkpoint", "model"),
    "_maybe_log_save_evaluate": ("tr_loss",),
    "_run_epoch": (),
    "_save": ("output_dir", "state_dict"),
    "_save_checkpoint": ("model", "trial"),
    "get_batch_samples": (),
}
# The state that a resumed run restores.
_RESTORED = ("_tr_loss", "_globalstep_last_logged")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def check_stock_methods(trainer: type) -> None:
    """A method that is gone, takes other arguments or is no longer called would be passed over without a word."""
    functions = {name: inspect.unwrap(found) for name, found in inspect.getmembers(trainer, inspect.isfunction)}
    used = {name for function in functions.values() for name in _names_in(function.__code__)}
    moved = [name for name in (*_OVERRIDDEN, *_RESTORED) if name not in used]
    for name, leading in _OVERRIDDEN.items():
        if (
            name not in functions
            or tuple(inspect.signature(functions[name]).parameters)[1 : 1 + len(leading)] != leading
        ):
            moved.append(name)
    require(
        not moved,
        f"In transformers {version('transformers')}, Trainer has changed {', '.join(dict.fromkeys(moved))}, which "
        "hf_cot relies on. Upgrade hf_cot, or install the transformers in its constraints.txt.",
    )
