"""A model's loss on a right-padded batch, computed inside its `forward`, which DDP, autocast and compile all wrap."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from transformers import PreTrainedModel

from hf_cot.models.fast import gpt2, llama, packed
from hf_cot.models.fast.plans import IGNORED, sparse_plan, static_plan
from hf_cot.models.long.attention import long_attention
from hf_cot.models.long.head import PutOffHead
from hf_cot.models.long.stretches import is_long
from hf_cot.models.runner import Runner
from hf_cot.models.token_scores import margins, token_losses

_TRIED_TARGETS = 16


def placed(positions: Tensor | None) -> dict[str, Tensor]:
    """With no mask, transformers takes a position that does not follow the one before for the start of another row."""
    return {} if positions is None else {"position_ids": positions, "attention_mask": torch.ones_like(positions)}


def logits_at(model: PreTrainedModel, where: Tensor, forward: Callable[[], Any]) -> Tensor:
    """(cells, vocabulary), for the cells of a batch where the mask holds. The head runs on no others."""
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][where][None]):
        return forward().logits[0].float()


@torch.no_grad()
def _is_random(model: PreTrainedModel) -> bool:
    """Whether training draws random numbers, as dropout does. Rows that begin alike then have other states."""
    was_training, ids = model.training, torch.zeros((1, 2), dtype=torch.long)
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        model.train()(ids, use_cache=False, **placed(ids))
        model.train(was_training)
        return not torch.equal(before, torch.get_rng_state())


def _packs(model: PreTrainedModel, sample: dict[str, Tensor]) -> bool:
    """Of long rows, two are tried, at their last targets. Those are the ones that a limit on attention changes."""
    input_ids, targets = sample["input_ids"], sample["targets"]
    if is_long(targets.shape[1]):
        to_come = (targets[:2] != IGNORED).flip(1).cumsum(1).flip(1)
        input_ids, targets = input_ids[:2], targets[:2].masked_fill(to_come > _TRIED_TARGETS, IGNORED)
    with long_attention():
        return packed.supports(model, {"input_ids": input_ids, "targets": targets})


class LossRunner(Runner):
    """Makes `model(input_ids, targets=...)` give the summed loss or, with `per_token=True`, that of each position."""

    needs_ids = False

    def __init__(self, model: PreTrainedModel, is_static: bool, sample: dict[str, Tensor] | None = None) -> None:
        """With a `sample` batch to try them on, a fast kernel may take the place of the model's own modules.

        With `is_static`, no shape depends on a batch's values and none is read from the host, as CUDA graphs need.
        """
        self.model, self.is_static, self.modules = model, is_static, list(model.modules())
        self.is_gpt2 = bool(sample) and gpt2.supports(model)
        self.is_packed = sample is not None and not (self.is_gpt2 or is_static) and _packs(model, sample)
        self.is_llama = self.is_packed and llama.supports(model)
        self.shares_prefixes = (self.is_gpt2 or self.is_packed) and not is_static and not _is_random(model)
        self.take_over(model)

    def _is_watched(self) -> bool:
        """Whether a user has hooks on the model, which the fast kernels would pass by or show other shapes."""
        hooks = (
            hook for each in self.modules for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values())
        )
        return any(
            not getattr(hook, "func", hook).__module__.startswith(("hf_cot.", "transformers.")) for hook in hooks
        )

    def _scored(
        self, input_ids: Tensor, targets: Tensor, inputs: dict[str, Any], is_static: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Some cells of the batch, with their logits and their targets. They include all that have a target."""
        positions, embedded = inputs.get("position_ids"), inputs.get("inputs_embeds")
        # Padding is on the right, where causal attention never looks.
        stock: dict[str, Any] = ({"input_ids": input_ids} if embedded is None else {}) | placed(positions)
        stock |= {"use_cache": False} | inputs
        is_fast = (self.is_gpt2 and (is_static or targets.is_cpu)) or (self.is_packed and embedded is None)
        is_fast = is_fast and input_ids is not None and "attention_mask" not in inputs and not self._is_watched()
        if not (is_fast or is_static):
            labelled = targets != IGNORED
            logits = logits_at(self.model, labelled, lambda: self.stock_forward(**stock))
            return labelled.flatten().nonzero()[:, 0], logits, targets[labelled]
        plan = static_plan(targets) if is_static else sparse_plan(input_ids, targets, self.shares_prefixes, positions)
        if not is_fast:
            logits = self.stock_forward(**stock).logits.float().flatten(0, 1)
        elif self.is_gpt2:
            logits = gpt2.scored_logits(self.model, input_ids, plan, positions, embedded)
        elif self.is_llama:
            logits = llama.scored_logits(self.model, input_ids, plan, positions)
        else:
            logits = packed.scored_logits(self.model, input_ids, plan, positions)
        return plan.scored, logits, plan.targets

    @torch.compiler.disable
    def _long_scores(self, input_ids: Tensor, targets: Tensor, inputs: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
        """Some cells of a batch of long rows, with their losses and their margins."""
        token = targets.new_zeros(1, 1)
        head = PutOffHead(self.model, lambda: self.stock_forward(token, use_cache=False, **placed(token)).logits)
        with head.collecting():
            cells, first_logits, wanted = self._scored(input_ids, targets, inputs, is_static=False)
        return cells, *head.scores(first_logits, wanted)

    def forward(
        self, input_ids: Tensor, targets: Any = None, per_token: bool = False, with_margins: bool = False, **inputs: Any
    ) -> Any:
        """`with_margins` gives a pair: each position's loss, and how far its target's logit is below the top one."""
        if targets is None:
            return self.stock_forward(input_ids=input_ids, **inputs)
        # FSDP needs every rank to call the head equally often.
        if is_long(targets.shape[1]) and not any(isinstance(each, FSDPModule) for each in self.modules):
            cells, losses, below_top = self._long_scores(input_ids, targets, inputs)
            if not per_token:
                return losses.sum()
        else:
            cells, logits, wanted = self._scored(input_ids, targets, inputs, self.is_static)
            if not per_token:
                return F.cross_entropy(logits, wanted, ignore_index=IGNORED, reduction="sum")
            losses, below_top = token_losses(logits, wanted), margins(logits, wanted) if with_margins else None

        def in_place(values: Tensor) -> Tensor:
            return values.new_zeros(targets.numel()).index_add(0, cells, values).view_as(targets)

        return (in_place(losses), in_place(below_top)) if with_margins else in_place(losses)
