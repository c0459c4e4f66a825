"""Running a model whose prompts end in latent positions. In `input_ids`, each is the token `<latent>`."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from hf_cot.methods.latent.cache import cache_name, checkpointing_with, has_plain_cache
from hf_cot.methods.shared.step_count import StepCount
from hf_cot.models.fast.gpt2 import fast_gelu
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.positions import rescaled_lengths
from hf_cot.models.replacing import replacing
from hf_cot.models.runner import CACHE_NAMES, Runner, has_cached_tokens
from hf_cot.models.target_loss import logits_at

LATENT = "<latent>"
# The share of the logits by which two passes in half precision may differ.
_ROUNDING = 0.01
_OF_ROWS = ("attention_mask", "position_ids")
_OF_A_LOSS = {"targets", "position_ids", "per_token"}
_OF_GENERATION = {*_OF_ROWS, *CACHE_NAMES, "use_cache", "logits_to_keep", "return_dict"}


@torch.no_grad()
def reads_only_embeddings(model: Any, token: int) -> bool:
    """Some models also look each token up by its id, as Gemma 4 does in every layer, and a latent has none."""
    ids = torch.tensor([[token]], device=model.device)
    embedded = model.eval().get_input_embeddings()(ids)
    by_id = model(input_ids=ids).logits.float()
    try:
        model(inputs_embeds=embedded + 1)
        by_embedding = model(inputs_embeds=embedded).logits.float()
    except (RuntimeError, TypeError, ValueError):
        return False
    return bool((by_embedding - by_id).norm() <= _ROUNDING * by_id.norm())


def _last_columns(mask: Tensor) -> Tensor:
    """For each row, the last column where the mask holds, or 0."""
    return (mask * torch.arange(mask.shape[1], device=mask.device)).amax(1)


class LatentRunner(Runner):
    """Its state has the `input`, the latents `per_step`, the line that gives a prompt's `steps`, and how many of
    those are `replaced` so far, which is None for all.
    """

    def __init__(self, model: Any, tokenizer: Any, state: dict[str, Any]) -> None:
        super().__init__("latent", model, state)
        self.tokenizer, self.token = tokenizer, tokenizer.convert_tokens_to_ids(LATENT)
        self.feeds_back = state["input"] != "pause"  # a pause is the token's own embedding
        self.has_plain_cache, self.cache_name = has_plain_cache(self.model), cache_name(self.model)

    def asked(self, prompt: list[int]) -> list[int]:
        """A prompt that has latents already is left as it is."""
        if self.token in prompt:
            return prompt
        steps, replaced = (
            StepCount(*self.state["steps"]).of(len(self.tokenizer.decode(prompt).split())),
            self.state["replaced"],
        )
        return prompt + [self.token] * self.state["per_step"] * (steps if replaced is None else min(steps, replaced))

    def _handing_on(self) -> Callable[[Tensor, dict[str, Any]], Tensor]:
        """From a pass's inputs, and a mask of positions before latents, to the (latents, width) that those hand on."""
        if self.state["input"] == "hidden":
            return lambda where, inputs: self.model.base_model(**inputs).last_hidden_state[where]

        @cache
        def table(size: int) -> Tensor:
            """Through the module and not its weight: some scale their embeddings, and an adapter may change them."""
            return self.model.get_input_embeddings()(torch.arange(size, device=self.model.device))

        def mean_embeddings(where: Tensor, inputs: dict[str, Any]) -> Tensor:
            logits = logits_at(self.model, where, lambda: self.stock_forward(**inputs))
            embeddings = table(logits.shape[1])
            return logits.softmax(-1).to(embeddings.dtype) @ embeddings

        return mean_embeddings

    def _in_whole_passes(self, input_ids: Tensor, latents: Tensor, inputs: dict[str, Any]) -> Any:
        """The nth pass gives each row's nth latent its input, and a last one gives the result."""
        embedded, number = self.model.get_input_embeddings()(input_ids), latents.cumsum(1) * latents
        given = {name: inputs[name].expand_as(input_ids) for name in _OF_ROWS if name in inputs}
        hand_on = self._handing_on()
        with replacing(self, "is_feeding", True):
            for nth in range(1, int(number.max()) + 1):
                here = number == nth
                # Training runs only what this pass needs. An analysis needs every pass to have one shape.
                part: Any = (here.any(1), slice(int(here.nonzero()[:, 1].max()))) if "targets" in inputs else ...
                needed = {name: values[part] for name, values in (given | {"inputs_embeds": embedded}).items()}
                handed_on = hand_on(here.roll(-1, dims=1)[part], needed | {"use_cache": False})
                embedded = embedded.index_put((here,), handed_on.to(embedded.dtype))
        return self.stock_forward(
            input_ids=input_ids if "targets" in inputs else None, inputs_embeds=embedded, **inputs
        )

    def _in_pieces(self, input_ids: Tensor, latents: Tensor, inputs: dict[str, Any]) -> Any:
        """Each token is read once, through a cache. A piece starts at each column that has a latent in any row.

        The result is that of the last piece, and so any `targets` are those of its columns alone.
        """
        bounds = list(pairwise([0, *latents.any(0).nonzero()[:, 0].tolist(), input_ids.shape[1]]))
        pieces = self.model.get_input_embeddings()(input_ids).split([stop - start for start, stop in bounds], dim=1)
        kept = next((inputs[name] for name in CACHE_NAMES if name in inputs), None)
        kept = DynamicCache(config=self.model.config) if kept is None else kept
        hand_on, before_latents = self._handing_on(), latents.roll(-1, dims=1)

        def inputs_of(piece: Tensor, start: int, stop: int) -> dict[str, Any]:
            columns = {"attention_mask": slice(stop), "position_ids": slice(start, stop)}
            given = {name: inputs[name][:, columns[name]] for name in _OF_ROWS if name in inputs}
            return given | {"inputs_embeds": piece, "use_cache": True, self.cache_name: kept}

        with checkpointing_with(kept, self.model):
            piece = pieces[0]
            for ((start, stop), (_, end)), following in zip(pairwise(bounds), pieces[1:], strict=True):
                handed_on = hand_on(before_latents[:, start:stop], inputs_of(piece, start, stop))
                piece = following.index_put((latents[:, stop:end],), handed_on.to(following.dtype))
            options = {name: value for name, value in inputs.items() if name not in CACHE_NAMES}
            return self.stock_forward(**options | inputs_of(piece, *bounds[-1]))

    def _losses_in_pieces(self, latents: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """(rows, positions), for rows that all have latents. They are moved so that their last ones are in a column."""
        targets, width = batch["targets"], latents.shape[1]
        last = _last_columns(latents)
        before, after = int(last.max()), int((_last_columns(targets != IGNORED) - last).max().clamp(min=0))
        source = last[:, None] + torch.arange(-before, after + 1, device=last.device)
        taken = source.clamp(0, width - 1)
        inputs = {
            "attention_mask": (source >= 0).long(),
            "position_ids": batch["position_ids"].gather(1, taken) if "position_ids" in batch else taken,
            "targets": targets.gather(1, taken).masked_fill(source != taken, IGNORED)[:, before:],
            "per_token": True,
        }
        losses = self._in_pieces(
            batch["input_ids"].gather(1, taken), latents.gather(1, taken) & (source == taken), inputs
        )
        return losses.new_zeros(targets.shape).scatter_add(1, taken[:, before:], losses)

    def _loss(self, input_ids: Tensor, latents: Tensor, inputs: dict[str, Any]) -> Tensor:
        """Rows without a latent, such as facts, take the plain pass."""
        given = {name: values.expand_as(input_ids) for name, values in inputs.items() if name != "per_token"}
        batch, rows = given | {"input_ids": input_ids}, latents.any(1)
        losses = torch.zeros_like(input_ids, dtype=torch.float32)
        with fast_gelu(self.model):
            losses[rows] = self._losses_in_pieces(latents[rows], {name: values[rows] for name, values in batch.items()})
        if not rows.all():
            width = int(_last_columns(batch["targets"][~rows] != IGNORED).max()) + 1
            plain = {name: values[~rows, :width] for name, values in batch.items()}
            losses[~rows, :width] = self.stock_forward(**plain, per_token=True)
        return losses if inputs.get("per_token") else losses.sum()

    def _suits_pieces(self, latents: Tensor, inputs: dict[str, Any]) -> bool:
        """Whether the call wants nothing from before the last latent, as training and generation do not."""
        if not self.has_plain_cache or any(latents.shape[1] > length for length in rescaled_lengths(self.model)):
            return False
        if "targets" in inputs:
            is_early = torch.arange(latents.shape[1], device=latents.device) < _last_columns(latents)[:, None]
            # One latent costs a short pass more, and leaves the whole row to the fast kernels.
            has_several = latents.sum(1).max() > 1
            return inputs.keys() <= _OF_A_LOSS and bool(has_several and (inputs["targets"][is_early] == IGNORED).all())
        are_plain = all(type(inputs[name]) is DynamicCache for name in CACHE_NAMES if name in inputs)
        wants_next = isinstance(kept := inputs.get("logits_to_keep"), int) and kept == 1 and inputs.get("use_cache")
        return inputs.keys() <= _OF_GENERATION and are_plain and bool(wants_next)

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        latents = input_ids == self.token
        latents[:, 0] = False
        # Once the cache holds the prompt, all that follows is the model's own writing.
        if not (self.feeds_back and latents.any()) or has_cached_tokens(inputs):
            return self.stock_forward(input_ids=input_ids, **inputs)
        if not self._suits_pieces(latents, inputs):
            return self._in_whole_passes(input_ids, latents, inputs)
        return (self._loss if "targets" in inputs else self._in_pieces)(input_ids, latents, inputs)
