"""A GPT-2 that runs its blocks once for each hop of the question.

It is saved unrolled, with a copy of the blocks for each hop of the longest question. A shorter one leaves early.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset, write_rows
from hf_cot.methods.shared.step_count import StepCount, fit_step_count, prompts_and_steps
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.looped import unrolled
from hf_cot.models.positions import positions_after_padding
from hf_cot.models.runner import Runner, has_cached_tokens
from hf_cot.plugins.arguments import MAX_BLOCKS
from hf_cot.plugins.method import Method
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import setting
from hf_cot.training.config import RunConfig
from hf_cot.training.method_trainer import MethodTrainer

_FIXED_LOOPS = "For one number of loops on every row, use --method sft with --n_loops."


@dataclass(frozen=True)
class LoopedSettings:
    max_loops: int | None = setting(None, at_least=1)
    """The most hops that the model can be asked. Default: the most in any split."""


class LoopedRunner(Runner):
    """Its state has the `blocks` of one loop, the tokens that prompts have as their `ends`, and the line that gives
    a prompt's `steps`.
    """

    def __init__(self, model: Any, tokenizer: Any, state: dict[str, Any]) -> None:
        super().__init__("looped", model, state)
        self.count, self.most = StepCount(*state["steps"]), model.config.n_layer // state["blocks"]
        self.loops: Tensor | None = None
        for index, block in enumerate(model.transformer.h):
            block.register_forward_hook(partial(self._pass_by, index // state["blocks"]))
        model.prepare_inputs_for_generation = self._whole_rows

    def asked(self, prompt: list[int]) -> list[int]:
        if (hops := self.count.of(len(prompt)) + 1) > self.most:
            raise HfCotError(
                f"A question has {hops} hops, and the model has blocks for {self.most}. Ask smaller ones, or train "
                "with a larger --max_loops."
            )
        return prompt

    def _loops_of(self, input_ids: Tensor, mask: Tensor | None) -> Tensor:
        """A row's prompt runs to its last token that can end one."""
        mask = torch.ones_like(input_ids) if mask is None else mask
        ends = torch.isin(input_ids, torch.tensor(self.state["ends"], device=input_ids.device))
        words = torch.where(ends.any(1), (mask.cumsum(1) * ends).amax(1), mask.sum(1))
        return (self.count.per_word * words + self.count.offset + 1).round().long().clamp(1, self.most)

    def _pass_by(self, loop: int, block: Any, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
        return output if self.loops is None else torch.where((self.loops > loop)[:, None, None], output, inputs[0])

    def _whole_rows(self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> dict[str, Any]:
        """The number of loops follows from the whole row, so generation keeps no cache."""
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        rows = {"input_ids": input_ids, "attention_mask": mask, "position_ids": positions_after_padding(mask)}
        return rows | {"use_cache": False, "logits_to_keep": options.get("logits_to_keep", 0)}

    def _token_losses(self, batch: dict[str, Tensor], loops: Tensor) -> Tensor:
        """Training runs each row through its own blocks alone."""
        body, losses = self.model.transformer, torch.zeros_like(batch["targets"], dtype=torch.float32)
        blocks = body.h
        try:
            for count in loops.unique().tolist():
                rows, body.h = loops == count, blocks[: count * self.state["blocks"]]
                width = int((batch["targets"][rows] != IGNORED).nonzero()[:, 1].max()) + 1
                own = {name: values[rows, :width] for name, values in batch.items()}
                losses[rows, :width] = self.stock_forward(**own, per_token=True)
        finally:
            body.h = blocks
        return losses

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        require(not has_cached_tokens(inputs), "A looped model needs whole rows. Pass no cache.")
        loops = self._loops_of(input_ids, inputs.get("attention_mask"))
        if "targets" in inputs:
            batch = {name: inputs[name] for name in ("targets", "position_ids") if name in inputs}
            losses = self._token_losses(batch | {"input_ids": input_ids}, loops)
            return losses if inputs.get("per_token") else losses.sum()
        self.loops = loops
        try:
            return self.stock_forward(input_ids=input_ids, **inputs)
        finally:
            self.loops = None


class LoopedTrainer(MethodTrainer):
    def __init__(self, config: RunConfig, data: ChainDataset, settings: LoopedSettings) -> None:
        prompts = prompts_and_steps(data, config.chains.reasoning, data.run_style or data.style)
        shapes = {(len(words := text.split()), steps, words[-1]) for text, steps in prompts}
        count = fit_step_count({shape[:2] for shape in shapes})
        require(count, f"The length of a {data.task.name} question does not tell its number of hops. {_FIXED_LOOPS}")
        ends, hops = {word for *_, word in shapes}, 1 + max(steps for _, steps, _ in shapes)
        self.loops, blocks = settings.max_loops or hops, config.scratch.n_layer
        require(self.loops >= hops, f"--max_loops is {self.loops}, and a question has {hops} hops. Raise it.")
        require(
            self.loops * blocks <= MAX_BLOCKS,
            f"{self.loops:,} loops of {blocks} blocks are past the limit of {MAX_BLOCKS:,} blocks. Use fewer.",
        )
        super().__init__(config, data, settings)
        for rows in self.rows():
            written = {
                word for text in write_rows(self.task, rows, self.reasoning, self.style)[1] for word in text.split()
            }
            require(
                ends.isdisjoint(written),
                f"In the style {self.style}, a completion has words that end prompts, so the model could not tell how "
                "many hops it was asked. Use --reasoning direct, or another --chain_style.",
            )
        state = {"blocks": blocks, "ends": sorted(self.vocabulary.convert_tokens_to_ids(list(ends))), "steps": count}
        LoopedRunner(self.model, self.vocabulary, state)

    def reshape(self, model: Any) -> Any:
        return unrolled(model, self.config.scratch.n_layer, self.loops)


class Looped(Method):
    """Run shared blocks once for each hop of the question."""

    name = "looped"
    Settings = LoopedSettings
    model_settings = ("max_loops",)
    trainer = staticmethod(LoopedTrainer)
    runner = staticmethod(LoopedRunner)

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        return {"reasoning": "direct"}

    def check(self, flags: Mapping[str, Any], settings: LoopedSettings) -> None:
        require(
            not (flags["model_name_or_path"] or flags["model_config"]),
            "--method looped trains the built-in GPT-2 from scratch, since a pretrained model's blocks never learnt "
            "to read their own output. Leave out --model_name_or_path and --model_config.",
        )
        require(flags["n_loops"] == 1, f"--method looped takes its loops from the question. {_FIXED_LOOPS}")
        require(
            flags["cot_share"] is None,
            "--method looped counts hops by a prompt's length, which --cot_share makes differ by mode. Leave that out.",
        )


register_method(Looped())
