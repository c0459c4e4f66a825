"""The costs in the headers of the paper's recipes, and their formulas beside torch's own count."""

from itertools import product
from statistics import fmean

import pytest
import torch
import yaml
from peft import LoraConfig, get_peft_model
from torch.utils.flop_counter import FlopCounterMode
from transformers import LlamaConfig, LlamaForCausalLM

from hf_cot.core.errors import HfCotError
from hf_cot.models.symbols import encode_words, gpt2_config, symbol_tokenizer, untrained_model
from hf_cot.sweeps.grid import read_sweep
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition
from hf_cot.training.config import CHECKPOINTING
from recipes.costs import RECIPES, Shape, lora_flops, padded_lengths, run_cost, with_cost
from tests.support import REPOSITORY


def counted(model, tokens, **inputs):
    model.set_attn_implementation("eager")  # torch counts nothing for its fused attention on a CPU
    with FlopCounterMode(display=False) as counter:
        model.train()(torch.zeros((1, tokens), dtype=torch.long), use_cache=False, **inputs).logits.sum().backward()
    return counter.get_total_flops()


def changed(name, tmp_path, data=(), **train):
    recipe = yaml.safe_load((REPOSITORY / f"recipes/paper/{name}.yaml").read_text())
    recipe["data"].update(data)
    recipe["train"].update(train)
    (tmp_path / "changed.yaml").write_text(yaml.safe_dump(recipe))
    return read_sweep(tmp_path / "changed.yaml").runs[0]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_states_what_it_costs_today(recipe):
    assert recipe.read_text() == with_cost(recipe), "Run `python recipes/costs.py`."


@pytest.mark.parametrize(("reasoning", "hops"), [("cot", [2, 3]), ("direct", [2])])
def test_a_run_from_scratch_costs_what_torch_counts_on_its_longest_row(reasoning, hops, tmp_path):
    graph = {"entities": 20, "relations": 6, "out_degree": 5, "ood_fraction": 0.3, "ratio": 1, "hops": hops}
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_loops": 2, "max_steps": 7, "gradient_accumulation_steps": 3}
    run = changed("gradients", tmp_path, graph, reasoning=reasoning, **sizes)
    data = build_composition(CompositionSettings(**run.data))
    tokenizer = symbol_tokenizer(data.task.symbols(data.splits["train"], "symbols"))
    texts = [data.task.write(row, reasoning, "symbols") for row in data.splits["train"].to_pylist()]
    longest = max(len(prompt + rest) for prompt, rest in encode_words(tokenizer, *zip(*texts, strict=True)))
    model = untrained_model(gpt2_config(2, 8, 2, 0.1), tokenizer)
    assert run_cost(run) == (7, 7 * 3 * 512 * counted(model, longest - 1))


def test_a_row_with_lora_costs_what_torch_counts():
    sizes = {"hidden_size": 32, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, vocab_size=300, **sizes))
    getattr(model, f"{CHECKPOINTING}_enable")({"use_reentrant": True})
    model = get_peft_model(model, LoraConfig(r=4, target_modules="all-linear"))
    found = counted(model, 24, logits_to_keep=10)
    assert lora_flops(Shape(2, 32, 16, 80, 300), 4, 24, 10) == pytest.approx(found, rel=1e-3)  # rotary angles aside


def test_padding_is_that_of_every_possible_batch():
    lengths = [9, 2, 5, 5, 30]
    expected = sum(length * chance for length, chance in padded_lengths(lengths, 3))
    assert expected == pytest.approx(fmean(map(max, product(lengths, repeat=3))))


@pytest.mark.parametrize(
    ("name", "train", "words"),
    [
        ("gradients", {"teacher_forcing": False}, "cost of teacher_forcing"),
        ("twohop", {"lora_target_modules": ["q_proj"]}, "every projection"),
        ("twohop", {"model_name_or_path": "some/model"}, "shape of some/model"),
    ],
)
def test_a_run_that_the_formulas_do_not_cover_is_refused(name, train, words, tmp_path):
    with pytest.raises(HfCotError, match=words):
        run_cost(changed(name, tmp_path, **train))
