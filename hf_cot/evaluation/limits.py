"""How long an output may grow by default. It is the same in every mode and form, and no true chain reaches it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from transformers import PreTrainedTokenizerBase

from hf_cot.data.chains import ChainDataset, write_rows
from hf_cot.models.encoding import encode_rows
from hf_cot.plugins.builds import teachers_of
from hf_cot.plugins.task import Chain
from hf_cot.store.runs import RunRecord

# What the makers of thinking models allow them in benchmarks. A model with fewer positions stops at its last.
THINKING_TOKENS = 32_768
_SLACK = 1.25
_ROWS_TOKENISED = 200


def _longest_rows(table: pa.Table) -> list[dict]:
    """By bytes, since tokenising every row would take minutes."""
    steps = table["steps"]
    of_steps = pc.binary_length(pc.list_flatten(steps)).to_numpy() + 1
    sizes = np.bincount(pc.list_parent_indices(steps).to_numpy(), of_steps, len(table))
    return table.take(np.argsort(sizes + pc.binary_length(table["answer"]).to_numpy())[-_ROWS_TOKENISED:]).to_pylist()


def with_room_of(data: ChainDataset, runs: Sequence[RunRecord]) -> ChainDataset:
    """For a model that is one of these runs, or learns from them. It may write as much as they may, on any dataset."""
    limit, stretch = max([0, *(run.token_limit for run in runs)]), max([1, *(run.stretch for run in runs)])
    return replace(data, run_token_limit=limit, run_stretch=stretch)


class TokenLimits:
    def __init__(
        self, data: ChainDataset, tokenizer: PreTrainedTokenizerBase, style: str, given: int | None, thinks: bool
    ) -> None:
        self.data, self.tokenizer, self.style, self.given, self.thinks = data, tokenizer, style, given, thinks
        self.stretch = max([data.run_stretch, *(teacher.get("stretch", 1) for teacher in teachers_of(data.build))])
        """How many times the task's own limit a teacher's chains need."""

    @cached_property
    def least(self) -> int:
        """That of every row. Chains in prose vary, so a model may answer any question as long as the longest."""
        if self.thinks:
            return THINKING_TOKENS
        if self.data.task.generated and not any(part.task.has_prose_steps for part in self.data.each):
            return 0
        rows = [row for table in self.data.splits.values() for row in _longest_rows(table)]
        texts = write_rows(self.data.plain_task, rows, "cot", self.style)
        longest = max(len(written) for _, written in encode_rows(self.tokenizer, *texts, self.style))
        return max(ceil(_SLACK * longest), self.data.run_token_limit)

    def of(self, row: Chain, needed: int = 0) -> int:
        """`needed` is the number of tokens of the row's own completion."""
        if self.given:
            return self.given
        own = self.data.task.max_new_tokens({**row, "style": self.style})
        return max(ceil(self.stretch * own), ceil(_SLACK * needed), self.least)
