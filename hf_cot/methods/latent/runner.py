"""Running a model whose prompts end in latent positions. In `input_ids`, each is the token `<latent>`."""

from typing import Any

import torch
from torch import Tensor

from hf_cot.methods.shared.step_count import StepCount
from hf_cot.models.runner import Runner, has_cached_tokens
from hf_cot.models.target_loss import logits_at

LATENT = "<latent>"
# The share of the logits by which two passes in half precision may differ.
_ROUNDING = 0.01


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


class LatentRunner(Runner):
    """Its state has the `input`, the latents `per_step`, the line that gives a prompt's `steps`, and how many of
    those are `replaced` so far, which is None for all.
    """

    def __init__(self, model: Any, tokenizer: Any, state: dict[str, Any]) -> None:
        super().__init__("latent", model, state)
        self.tokenizer, self.token = tokenizer, tokenizer.convert_tokens_to_ids(LATENT)
        self.feeds_back = state["input"] != "pause"  # a pause is the token's own embedding

    def asked(self, prompt: list[int]) -> list[int]:
        """A prompt that has latents already is left as it is."""
        if self.token in prompt:
            return prompt
        steps, replaced = (
            StepCount(*self.state["steps"]).of(len(self.tokenizer.decode(prompt).split())),
            self.state["replaced"],
        )
        return prompt + [self.token] * self.state["per_step"] * (steps if replaced is None else min(steps, replaced))

    def _next_inputs(self, where: Tensor, inputs: dict[str, Any]) -> Tensor:
        """(latents, width): what the positions before some latents hand on to them."""
        if self.state["input"] == "hidden":
            return self.model.base_model(**inputs).last_hidden_state[where]
        logits = logits_at(self.model, where, lambda: self.stock_forward(**inputs))
        # Through the module and not its weight: some scale their embeddings, and an adapter may change them.
        table = self.model.get_input_embeddings()(torch.arange(logits.shape[1], device=logits.device))
        return logits.softmax(-1).to(table.dtype) @ table

    def _filled(self, input_ids: Tensor, latents: Tensor, inputs: dict[str, Any]) -> Tensor:
        """The embeddings of the tokens and the inputs of the latents. The nth pass gives each row's nth latent."""
        embedded, number = self.model.get_input_embeddings()(input_ids), latents.cumsum(1) * latents
        given = {
            name: inputs[name].expand_as(input_ids) for name in ("attention_mask", "position_ids") if name in inputs
        }
        for nth in range(1, int(number.max()) + 1):
            here = number == nth
            # Training runs only what this pass needs. An analysis needs every pass to have one shape.
            part: Any = (here.any(1), slice(int(here.nonzero()[:, 1].max()))) if "targets" in inputs else ...
            needed = {name: values[part] for name, values in (given | {"inputs_embeds": embedded}).items()}
            handed_on = self._next_inputs(here.roll(-1, dims=1)[part], needed | {"use_cache": False})
            embedded = embedded.index_put((here,), handed_on.to(embedded.dtype))
        return embedded

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        latents = input_ids == self.token
        latents[:, 0] = False
        # Once the cache holds the prompt, all that follows is the model's own writing.
        if not (self.feeds_back and latents.any()) or has_cached_tokens(inputs):
            return self.stock_forward(input_ids=input_ids, **inputs)
        self.is_feeding = True
        try:
            embedded = self._filled(input_ids, latents, inputs)
        finally:
            self.is_feeding = False
        return self.stock_forward(
            input_ids=input_ids if "targets" in inputs else None, inputs_embeds=embedded, **inputs
        )
