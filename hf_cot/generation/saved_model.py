"""A model in a folder or on the Hub. Its files name its weights, so its outputs can be kept."""

from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from hf_cot.core.runs import RunRecord
from hf_cot.core.sources import plugin_code
from hf_cot.generation.generator import Generator
from hf_cot.generation.kept import KeptOutputs
from hf_cot.generation.local import LocalGenerator
from hf_cot.generation.served import ServedGenerator
from hf_cot.generation.settings import BATCH_SIZE, GenerationSettings
from hf_cot.models.identity import model_identity
from hf_cot.models.isolation import isolated
from hf_cot.models.loading import default_device, load_for_inference, load_tokenizer, saved_runner
from hf_cot.models.saved import load_run_model


@dataclass
class SavedModel:
    name: str
    """Its folder or repo."""
    trust_remote_code: bool
    run: RunRecord | None = None
    typed: str = ""
    """What the user called it, which a server may call it too."""
    attention: str | None = None
    device: torch.device = field(default_factory=default_device)
    """That of a run's model."""
    kept_in: Path | None = None
    """The file for its outputs. Whoever saves the result removes it."""

    def __post_init__(self) -> None:
        self.tokenizer = load_tokenizer(self.name, trust_remote_code=self.trust_remote_code)

    @cached_property
    def model(self) -> Any:
        """It is not loaded when a server generates."""
        with isolated():
            if self.run:
                return load_run_model(self.run, Path(self.name), self.device, self.trust_remote_code, self.attention)
            return load_for_inference(self.name, self.trust_remote_code, self.attention)

    def generator(self, settings: GenerationSettings, task: str, style: str | None) -> Generator:
        """Outputs are kept by the `task` and its code too, since that says when one has answered."""
        runner = saved_runner(self.name)
        origin = [model_identity(self.name), runner, task, plugin_code(task, runner and runner["method"]), style]
        generator: Generator
        if settings.server:
            typed, trust = self.typed or self.name, self.trust_remote_code
            generator = ServedGenerator(self.name, typed, trust, self.tokenizer, style, settings)
            origin.append(generator.client.listed.weights)
        else:
            default = self.run.settings["per_device_eval_batch_size"] if self.run else BATCH_SIZE
            generator = LocalGenerator(self.model, self.tokenizer, style, settings.batch_size or default)
        if self.kept_in:
            generator.kept = KeptOutputs(self.kept_in, [*origin, generator.source, self.attention, version("hf_cot")])
        return generator
