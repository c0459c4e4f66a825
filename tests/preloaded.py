"""The slow imports and first calls, for a process that forks many children."""

import gc
import importlib
from unittest import mock

from hf_cot.plugins.registry import ANALYSES, METHODS, TASKS
from tests.support import cli, skip_needless_work, skip_needless_work_in_torch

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
skip_needless_work_in_torch()
for kind in (TASKS, METHODS, ANALYSES):
    kind.load_built_in()  # and no plug-in, which a child may yet install
importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("gpt2")  # builds them all
with mock.patch("hf_cot.plugins.registry.load_plugins"):
    cli("probe", "--examples", "some")  # builds the parser, and Typer imports its validators
importlib.import_module("hf_cot.tasks.math.values").same_value("x", "1/2")  # compiles math-verify's patterns
importlib.import_module("hf_cot.training.plan").library_versions()
gc.freeze()  # a collection in a fork would copy every page
