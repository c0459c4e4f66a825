"""A Hugging Face toolkit for studying chain-of-thought training."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_cot.api import analyze, build, compare, evaluate, label, load_results, load_run, mix, train
    from hf_cot.core.errors import HfCotError
    from hf_cot.figures.heat_maps import heat_map
    from hf_cot.interp.edges.attribution import attribute_edges
    from hf_cot.interp.gradients import GradientNormCallback
    from hf_cot.interp.heads import ablate_heads, patch_heads
    from hf_cot.interp.lens import logit_lens
    from hf_cot.interp.patching import back_patch, patch_grid
    from hf_cot.interp.patterns import attention_patterns
    from hf_cot.models.runner import Runner
    from hf_cot.plugins.analysis import Analysis
    from hf_cot.plugins.formats import format_cot, format_direct
    from hf_cot.plugins.method import Method
    from hf_cot.plugins.registry import register_analysis, register_method, register_task
    from hf_cot.plugins.settings import setting
    from hf_cot.plugins.task import Reading, Task
    from hf_cot.tasks.math.phrases import first_value
    from hf_cot.tasks.shared.symbol_task import SymbolTask
    from hf_cot.training.method_trainer import MethodTrainer
else:  # each is loaded on first use, so that `hf-cot --help` imports nothing heavy

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _EXPORTS.items():
            if name in names.split():
                return getattr(import_module(f"hf_cot.{module}"), name)
        raise AttributeError(f"module 'hf_cot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_EXPORTS = {
    "api": "analyze build compare evaluate label load_results load_run mix train",
    "plugins.analysis": "Analysis",
    "core.errors": "HfCotError",
    "plugins.formats": "format_cot format_direct",
    "plugins.method": "Method",
    "plugins.registry": "register_analysis register_method register_task",
    "plugins.settings": "setting",
    "plugins.task": "Reading Task",
    "figures.heat_maps": "heat_map",
    "interp.edges.attribution": "attribute_edges",
    "interp.gradients": "GradientNormCallback",
    "interp.heads": "ablate_heads patch_heads",
    "interp.lens": "logit_lens",
    "interp.patching": "back_patch patch_grid",
    "interp.patterns": "attention_patterns",
    "models.runner": "Runner",
    "tasks.math.phrases": "first_value",
    "tasks.shared.symbol_task": "SymbolTask",
    "training.method_trainer": "MethodTrainer",
}
__all__ = [
    "Analysis", "GradientNormCallback", "HfCotError", "Method", "MethodTrainer", "Reading", "Runner", "SymbolTask",
    "Task", "ablate_heads", "analyze", "attention_patterns", "attribute_edges", "back_patch", "build", "compare",
    "evaluate", "first_value", "format_cot", "format_direct", "heat_map", "label", "load_results", "load_run",
    "logit_lens", "mix", "patch_grid", "patch_heads", "register_analysis", "register_method", "register_task",
    "setting", "train",
]  # fmt: skip
