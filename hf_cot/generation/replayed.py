"""Outputs that another library's sampler has drawn, ended where the local back end would have ended them."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from hf_cot.generation.generator import Continuation, Prompt, Receiver
from hf_cot.generation.local import LocalGenerator, _Output, decoded


class ReplayedGenerator(LocalGenerator):
    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase, style: str, drawn: list[list[int]]) -> None:
        """`drawn` has the tokens that follow each of the prompts that it will be given."""
        super().__init__(model, tokenizer, style, len(drawn))
        self.drawn = drawn

    def _replay(self, output: _Output) -> Continuation:
        for token in self.drawn[output.index]:
            if whole := self._add(output, token):
                return whole
        return Continuation(output.ids, True, None, decoded(self.tokenizer, output.ids))

    def write(self, prompts: dict[int, Prompt], temperature: float, receive: Receiver) -> None:
        receive({index: self._replay(_Output(index, prompt, self.positions)) for index, prompt in prompts.items()})
