"""A symbol dataset's training rows as two tensors, from which a batch is sliced."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_cot.core.errors import require
from hf_cot.core.task import COUPLED, Reasoning
from hf_cot.core.task_protocols import shuffles_positions
from hf_cot.data.chains import ChainDataset, row_batches, write_rows
from hf_cot.models.coupled import fitted, task_positions
from hf_cot.models.plans import IGNORED
from hf_cot.training.sizes import check_row_memory


@dataclass(frozen=True)
class SymbolRows:
    input_ids: Tensor
    """(rows, width), padded on the right. The EOS is a target only: nothing reads it."""

    targets: Tensor
    """(rows, width): the token that follows each position, or IGNORED where it is not trained."""

    atomic: np.ndarray
    """(rows,) booleans: one-hop facts."""

    positions: Tensor | None = None
    """(rows, width), where they are coupled."""

    shuffles_positions: bool = False

    def __len__(self) -> int:
        return len(self.input_ids)


def encode_symbol_rows(
    data: ChainDataset, tokenizer: PreTrainedTokenizerBase, reasoning: Reasoning, style: str
) -> SymbolRows:
    """The ids that the symbol tokenizer gives, looked up a column at a time."""
    train = data.splits["train"]
    vocabulary = pa.array(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    ids, prompt_lengths, lengths, facts, positions = [], [], [], [], []
    for rows in row_batches(train):
        prompts, completions = write_rows(data.task, rows, reasoning, style)
        words = pa.array([(prompt + text).split() for prompt, text in zip(prompts, completions, strict=True)])
        found = pc.index_in(words.flatten(), vocabulary)
        require(not found.null_count, f"The {data.task.name} task wrote a word that is not one of its symbols. Add it.")
        ids.append(found.to_numpy())
        lengths.append(pc.list_value_length(words).to_numpy())
        prompt_lengths.append([len(prompt.split()) for prompt in prompts])
        facts.append([data.task.is_fact(row) if data.row_version > 1 else not row["steps"] for row in rows])
        if style == COUPLED:
            placed = (task_positions(data.task, prompt.split(), reasoning) for prompt in prompts)
            positions.append(np.fromiter(chain.from_iterable(map(fitted, placed, lengths[-1].tolist())), np.int32))
    length, prompt_length = np.concatenate(lengths)[:, None], np.concatenate(prompt_lengths)[:, None]
    check_row_memory(len(length), int(length.max()))
    position = np.arange(length.max() + 1)
    tokens = np.where(position == length, np.int32(tokenizer.eos_token_id), np.int32(tokenizer.pad_token_id))
    tokens[position < length] = np.concatenate(ids)
    trained = (prompt_length <= position) & (position <= length)
    coupled = np.zeros_like(tokens) if positions else None
    if coupled is not None:
        coupled[position < length] = np.concatenate(positions)
    return SymbolRows(
        input_ids=torch.from_numpy(np.where(position < length, tokens, tokenizer.pad_token_id)[:, :-1].copy()),
        targets=torch.from_numpy(np.where(trained, tokens, IGNORED)[:, 1:].copy()),
        atomic=np.concatenate(facts),
        positions=None if coupled is None else torch.from_numpy(coupled[:, :-1].copy()),
        shuffles_positions=style == COUPLED and shuffles_positions(data.task, rows[-1], reasoning),
    )
