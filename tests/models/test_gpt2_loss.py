import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.models.fast.gpt2 import scored_logits
from hf_cot.models.fast.plans import IGNORED, sparse_plan, static_plan
from hf_cot.models.symbols import gpt2_config, symbol_tokenizer, untrained_model

# Three tokens only, so that rows often share prefixes, repeat, or are prefixes of each other.
TOKENS = st.lists(st.integers(3, 5), min_size=1, max_size=3)
ROWS = st.lists(st.tuples(TOKENS, TOKENS), min_size=1, max_size=12)


def model_of(layers, dropout=0.0, **settings):
    torch.manual_seed(0)
    config = gpt2_config(layers, 16, 2, dropout)
    config.update(settings)
    model = untrained_model(config, symbol_tokenizer(["a", "b", "c"])).train()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model


def padded(rows, fill):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=fill)


def summed_loss(model, ids, plan, positions=None):
    return torch.nn.functional.cross_entropy(scored_logits(model, ids, plan, positions), plan.targets, reduction="sum")


def batch_of(rows):
    ids = padded([prompt + completion for prompt, completion in rows], 0)
    return ids, padded([[IGNORED] * len(prompt) + completion for prompt, completion in rows], IGNORED)


@pytest.mark.parametrize("kind", ["shared", "unshared", "static"])
@given(rows=ROWS, layers=st.integers(1, 3), odd=st.booleans(), moved=st.booleans())
def test_the_loss_and_every_gradient_are_the_stock_models(kind, rows, layers, odd, moved):
    model = model_of(layers, tie_word_embeddings=not odd, scale_attn_by_inverse_layer_idx=odd)
    ids, labels = batch_of(rows)
    positions = torch.randint(2, ids.shape) if moved else None
    placed = positions[:, :-1].contiguous() if moved else None
    stock = model(ids, attention_mask=ids != 0, labels=labels, position_ids=positions).loss
    inputs, targets = ids[:, :-1].contiguous(), labels[:, 1:].contiguous()
    sparse = sparse_plan(inputs, targets, kind == "shared", placed)
    plan = static_plan(targets) if kind == "static" else sparse
    tuned = summed_loss(model, inputs, plan, placed) / (labels != IGNORED).sum()
    torch.testing.assert_close(tuned, stock)
    weights = list(model.parameters())
    torch.testing.assert_close(torch.autograd.grad(tuned, weights), torch.autograd.grad(stock, weights))


@given(ROWS)
def test_each_distinct_prefix_is_computed_once(rows):
    ids, labels = batch_of(rows)
    prefixes = {tuple((prompt + rest)[:end]) for prompt, rest in rows for end in range(1, len(prompt + rest))}
    assert len(sparse_plan(ids[:, :-1], labels[:, 1:], share=True).node_cells.unique()) == len(prefixes)


@pytest.mark.parametrize("place", ["embd_pdrop", "attn_pdrop", "resid_pdrop"])
def test_dropout_moves_the_mean_loss_as_in_the_stock_model(place):
    model = model_of(2, **{place: 0.5})
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            torch.nn.init.constant_(module.weight, 2.0)
    ids, labels = batch_of([([3, 4], [5, 3])] * 20_000)
    inputs, targets = ids[:, :-1].contiguous(), labels[:, 1:].contiguous()
    with torch.no_grad():
        tuned = summed_loss(model, inputs, sparse_plan(inputs, targets, share=False)) / 40_000
        stock, without = model(ids, labels=labels).loss, model.eval()(ids, labels=labels).loss
    assert abs(tuned - stock) < abs(stock - without) / 4
