"""Training on rows of random words, by this checkout or by the last release, through names that both have.

A process imports one of the two, so nothing here imports hf_cot before it is told which.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

VOCABULARY = 49_152
_SYMBOLS = ["<pad>", "<eos>", "<unk>", "<start>", "<step>", "<answer>"]
WORDS = [f"w{number}" for number in range(VOCABULARY - len(_SYMBOLS))]


class Rows(NamedTuple):
    size: int
    question_words: range
    step_words: int


def save_llama(folder: Path, **shape: Any) -> Path:
    """With random weights, and a token for each word."""
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(_SYMBOLS + WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, bos_token_id=None, pad_token_id=0, eos_token_id=1, tie_word_embeddings=True, **shape
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def _dataset(hf_cot: Any, rows: Rows, folder: Path) -> Any:
    def drawn(rng: Random, count: int) -> Iterator[dict[str, Any]]:
        for _ in range(count):
            sizes = rng.choice(rows.question_words), rows.step_words, 1
            question, step, answer = (" ".join(rng.choices(WORDS, k=size)) for size in sizes)
            yield {"question": question, "steps": [step], "answer": answer}

    class RandomWords(hf_cot.SymbolTask):
        """Words in no order."""

        name = "random_words"

        def build(self, settings: Any, rng: Random) -> dict[str, Any]:
            return {"train": drawn(rng, rows.size), "test_id": drawn(rng, 1)}

        def symbols(self, train: Any, style: str) -> list[str]:
            return _SYMBOLS[3:] + WORDS

    hf_cot.register_task(RandomWords())
    return hf_cot.build("random_words", out=folder)


def train(release: Path | None, rows: Rows | None, flags: dict[str, Any], callback: Any) -> None:
    """On one thread, until the callback exits. Without `rows`, it trains on the demo's graph."""
    sys.path.insert(0, str(release or Path(__file__).parents[1]))
    import hf_cot

    assert hf_cot.__file__.startswith(sys.path[0])
    torch.set_num_threads(1)
    transformers.trainer.DEFAULT_CALLBACKS.append(callback)
    flags = flags | {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True, "logging_strategy": "no"}
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        data = _dataset(hf_cot, rows, Path(folder, "data")) if rows else None
        hf_cot.train(data, out=Path(folder, "run"), use_cpu=True, max_steps=10_000, **flags)
