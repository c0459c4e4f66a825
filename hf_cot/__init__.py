"""A Hugging Face toolkit for studying chain-of-thought training."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `hf-cot --help` imports nothing heavy.
_EXPORTS = {
    "GradientNormCallback": "hf_cot.analysis.gradients",
    "HfCotError": "hf_cot.errors",
    "Reading": "hf_cot.tasks.base",
    "Task": "hf_cot.tasks",
    "format_cot": "hf_cot.tasks",
    "format_direct": "hf_cot.tasks",
    "logit_lens": "hf_cot.analysis.lens",
    "patch_grid": "hf_cot.analysis.patching",
    "register_task": "hf_cot.tasks",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'hf_cot' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
