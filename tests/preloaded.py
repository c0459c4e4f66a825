"""The slow imports and first calls, for a process that forks many children."""

import gc
import importlib

import typer

from hf_cot.plugins.registry import ANALYSES, METHODS, TASKS
from tests.support import skip_needless_work

_MODULES = """
hf_cot.methods.sft hf_cot.methods.grpo.trainer
hf_cot.training.job hf_cot.cli.app hf_cot.hub.uploads hf_cot.paper.publishing hf_cot.sweeps.runner
hf_cot.analysis.circuit.finder hf_cot.analysis.circuit.drawing hf_cot.report.study_page hf_cot.tasks.composition.builder
transformers.pipelines transformers.models.gpt2.modeling_gpt2
transformers.models.llama.modeling_llama matplotlib.backends.backend_agg matplotlib.backends.backend_pdf
math_verify torch.distributed.checkpoint pytest tests.training.children
"""

skip_needless_work()
for module in _MODULES.split():
    importlib.import_module(module)
for kind in (TASKS, METHODS, ANALYSES):
    kind._load_built_in()  # and no plug-in, which a child may yet install
importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("gpt2")  # builds them all


def _count(number: int = 0):
    """Typer imports its validators when it first parses a value."""


_app = typer.Typer(add_completion=False)
_app.command()(_count)
typer.main.get_command(_app).main(["--number", "1"], standalone_mode=False)
gc.freeze()  # a collection in a fork would copy every page
