"""The trainers override methods that Trainer does not promise to keep. A release that moves one must be an error."""

import inspect
from collections.abc import Iterator, Mapping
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


def _check(trainer: type, library: str, overridden: Mapping[str, tuple[str, ...]], state: tuple[str, ...]) -> None:
    """A method that is gone, takes other arguments or is no longer called would be passed over without a word."""
    functions = {name: inspect.unwrap(found) for name, found in inspect.getmembers(trainer, inspect.isfunction)}
    used = {name for function in functions.values() for name in _names_in(function.__code__)}
    moved = [name for name in (*overridden, *state) if name not in used]
    for name, leading in overridden.items():
        if (
            name not in functions
            or tuple(inspect.signature(functions[name]).parameters)[1 : 1 + len(leading)] != leading
        ):
            moved.append(name)
    require(
        not moved,
        f"In {library} {version(library)}, the trainer has changed {', '.join(dict.fromkeys(moved))}, which "
        f"hf_cot relies on. Upgrade hf_cot, or install the {library} in its constraints.txt.",
    )


def check_stock_methods(trainer: type) -> None:
    _check(trainer, "transformers", _OVERRIDDEN, _RESTORED)


def check_trl_methods(trainer: type, *overridden: str, state: tuple[str, ...] = ()) -> None:
    _check(trainer, "trl", dict.fromkeys(overridden, ()), state)
