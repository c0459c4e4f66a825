"""python -m benchmarks.gpu_check.inputs FOLDER [--shrunk]

What stands in for downloads: sums in GSM8K's format, and GPT-2 and SmolLM2-135M with random weights.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.patching import WORDS

END = "<|endoftext|>"
# The shapes of openai-community/gpt2, which are its config's defaults, and of HuggingFaceTB/SmolLM2-135M.
SHAPES: dict[str, dict[str, Any]] = {
    "gpt2": {"vocab_size": 50257},
    "llama": {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
}
SHRUNK: dict[str, dict[str, Any]] = {
    "gpt2": {"vocab_size": 1024, "n_embd": 48, "n_layer": 2},
    "llama": {"vocab_size": 1024, "hidden_size": 72, "intermediate_size": 64, "num_hidden_layers": 2},
}


def sum_row(rng: random.Random) -> dict[str, str]:
    total, *gifts = (rng.randrange(2, 100) for _ in range(rng.randint(3, 8)))
    question, steps = [f"Ann has {total} pens."], []
    for gift in gifts:
        question.append(f"Then a friend gives her {gift} more.")
        steps.append(f"After that she has {total}+{gift}=<<{total}+{gift}={total + gift}>>{total + gift} pens.")
        total += gift
    return {"question": " ".join([*question, "How many has she now?"]), "answer": "\n".join([*steps, f"#### {total}"])}


def make_tokenizer(texts: list[str], size: int) -> Any:
    """Byte-level BPE, filled up with words that no text has, so that every id that a model writes has a text."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(texts, trainer)
    saved = json.loads(backend.to_str())
    vocabulary = saved["model"]["vocab"]
    vocabulary |= {f"Ġword{index}": index for index in range(len(vocabulary), size)}
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(saved)), bos_token=END, eos_token=END)


def write_inputs(folder: Path, shrunk: bool) -> None:
    rng = random.Random(0)
    rows = [sum_row(rng) for _ in range(1100)]
    (folder / "gsm8k").mkdir(parents=True)
    for split, part in (("train", rows[:1000]), ("test", rows[1000:])):
        (folder / "gsm8k" / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    # The benchmarks of patching need each of their words as one token, so those are the commonest.
    texts = [f" {WORDS}" * len(rows), *(" ".join(row.values()) for row in rows)]
    torch.manual_seed(0)
    for family, shape in SHAPES.items():
        config = AutoConfig.for_model(
            family, bos_token_id=0, eos_token_id=0, **shape | (SHRUNK[family] if shrunk else {})
        )
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if family == "llama" else torch.float32)
        model.save_pretrained(folder / family)
        make_tokenizer(texts, config.vocab_size).save_pretrained(folder / family)
        print(f"{family} has {model.num_parameters():,} parameters.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shrunk", action="store_true")
    write_inputs(**vars(parser.parse_args()))
