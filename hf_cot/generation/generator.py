"""The one way to have a model write. A back end says how, and this shares out the work and keeps what arrives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist
from tqdm import tqdm
from transformers import PreTrainedTokenizerBase

from hf_cot.core.notices import is_first_rank
from hf_cot.generation.kept import KeptOutputs
from hf_cot.models.encoding import end_token_id
from hf_cot.models.positions import position_limit


class Prompt(NamedTuple):
    ids: list[int]
    text: str
    """The same prompt, for a server that takes no ids."""
    limit: int
    """The most tokens that the model may write."""
    has_answered: Callable[[str], bool]
    """It is given the output at the end of each line, and ends it by returning True."""
    seed: str | None = None
    """A sample with a seed is the same in any batch and on any rank, but for rounding."""


class Continuation(NamedTuple):
    ids: list[int]
    """Empty from a server, which gives only text."""
    cut_off: bool
    """It reached its token limit, or the model's last position, before it ended."""
    end_token: int | None
    """The token that ended it, which is not among the ids. None if it was stopped or cut off."""
    text: str

    @property
    def tokens(self) -> list[int]:
        """All that the model wrote."""
        return self.ids if self.end_token is None else [*self.ids, self.end_token]


# Takes the outputs that have just ended, by the index of their prompt.
Receiver = Callable[[dict[int, Continuation]], None]


class Generator(ABC):
    spare_positions = 0
    """The positions that it needs beyond those of a prompt and its output, whose last token is never read."""

    will_sample = False
    """Whether samples are to follow. A back end that cannot draw them then refuses its first prompt."""

    kept: KeptOutputs | None = None
    """None for weights that may change between calls."""

    source: dict[str, str]
    """How the model is run, for the settings of a result."""

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase, style: str | None, batch_size: int) -> None:
        self.model, self.tokenizer, self.batch_size = model, tokenizer, batch_size
        self.positions, self.end_id = position_limit(model), end_token_id(tokenizer, style)
        configured = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, self.end_id, *(configured if isinstance(configured, list) else [configured])}
        self.ends = sorted(ends - {None})

    @property
    def longest_prompt(self) -> int:
        """The most tokens that a prompt can have, if anything is to follow it."""
        return self.positions

    @abstractmethod
    def write(self, prompts: dict[int, Prompt], temperature: float, receive: Receiver) -> None:
        """Continue each prompt until one of the `ends`, a line after which it has answered, or its limit."""

    def generate(
        self, prompts: list[Prompt], temperature: float = 0, share_work: bool = False, progress: bool = False
    ) -> list[Continuation]:
        """One output for each prompt: greedy, or at a `temperature` from the whole distribution.

        With `share_work`, every rank must call it with the same prompts. Each writes a part, and all get the whole.
        """
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if share_work and dist.is_initialized() else (0, 1)
        longest = self.positions - self.spare_positions
        mine = {row: prompts[row] for row in range(rank, len(prompts), ranks) if len(prompts[row].ids) <= longest}
        kept, found, keys = self.kept, {}, {}
        if kept:
            keys = {row: kept.key(each.ids, each.limit, each.seed, temperature) for row, each in mine.items()}
            found = {row: Continuation(*kept.earlier[key]) for row, key in keys.items() if key in kept.earlier}

        def receive(outputs: dict[int, Continuation]) -> None:
            if kept and (ranks > 1 or is_first_rank()):  # ranks that do not share the work all write the same
                kept.add({keys[row]: output for row, output in outputs.items()})
            found.update(outputs)
            bar.update(len(outputs))

        if left := {row: prompt for row, prompt in mine.items() if row not in found}:
            bar = tqdm(desc="Generating", total=len(left), unit="row", disable=not progress, delay=2, mininterval=2)
            with bar:
                self.write(left, temperature, receive)
        if ranks > 1:
            parts = [found] * ranks
            dist.all_gather_object(parts, found)
            found = {row: output for part in parts for row, output in part.items()}
        # An output is missing if its prompt left no room, or if the back end was told to give up.
        return [found.get(row) or Continuation([], True, None, "") for row in range(len(prompts))]
