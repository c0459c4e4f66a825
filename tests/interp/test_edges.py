import csv

import pytest
import torch
import torch.nn.functional as F

import hf_cot
from benchmarks.greater_than import later_years
from hf_cot.interp.edges import attribution

PROMPTS, DONORS = ["e1 r1 r2 e4", "e7 r3", "e2 r2 r1 e9"], ["e1 r5 r2 e4", "e8 r3", "e3 r0 r4 e5"]
TARGETS, RIVALS = [" e3", " e5", " e0"], [" e6", " e2", " e1"]
REFUSED = {"gpt_bigcode", "falcon", "gemma2", "gemma3_text", "olmo2", "granite", "opt", "mamba"}


def test_all_edges_give_the_models_logits_and_none_the_donors_or_it_is_refused_by_name(build, family, tokenizer):
    model = build(family)
    if family in REFUSED:
        with pytest.raises(hf_cot.HfCotError, match=f"{type(model).__name__}: it has no edges"):
            hf_cot.attribute_edges(model, tokenizer, PROMPTS, DONORS, TARGETS)
        return
    edges = hf_cot.attribute_edges(
        model.train(), tokenizer, PROMPTS, DONORS, TARGETS, against=RIVALS, steps=60 if family == "gpt2" else 1
    )
    assert model.training
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    for size, texts in ((len(edges), PROMPTS), (0, DONORS)):
        lens = hf_cot.logit_lens(model, tokenizer, texts, TARGETS, against=RIVALS)
        assert edges.run(size) == pytest.approx(lens.baseline_logit_diff, abs=1e-4)
    # Everything starts at the embedding, so its edges add up to the whole gradient there.
    expected = 0
    for row in zip(*(tokenizer(texts)["input_ids"] for texts in (PROMPTS, DONORS, TARGETS, RIVALS)), strict=True):
        own, donor = (model.get_input_embeddings()(torch.tensor([ids])).detach() for ids in row[:2])
        logits = model.eval()(inputs_embeds=own.requires_grad_(), use_cache=False).logits[0, -1]
        expected += (
            float((torch.autograd.grad(logits[row[2]] - logits[row[3]], own)[0] * (own - donor)).sum().detach()) / 3
        )
    if family == "gpt2":  # with many steps, they add up to the difference itself
        expected = (edges.run(len(edges)) - edges.run(0)).mean()
    if family != "bloom":  # it norms its embeddings
        assert float(edges.scores[0].sum()) == pytest.approx(expected, abs=0.05 if family == "gpt2" else 1e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_changes_nothing(build, tokenizer, mode):
    def results(model):
        edges = hf_cot.attribute_edges(model, tokenizer, PROMPTS, DONORS, TARGETS)
        grids = [each(model, tokenizer, PROMPTS, DONORS, TARGETS) for each in (hf_cot.patch_grid, hf_cot.patch_heads)]
        return [edges.scores, edges.run(20), *(grid.logprob for grid in grids)]

    model = build("llama")
    with mode():
        found = results(model)
    torch.testing.assert_close(found, results(model), atol=1e-5, rtol=0, equal_nan=True)


def test_a_model_that_was_loaded_in_inference_mode_is_refused(build, tokenizer):
    with torch.inference_mode():
        model = build()
    with pytest.raises(hf_cot.HfCotError, match="gives no gradients"):
        hf_cot.attribute_edges(model, tokenizer, PROMPTS, DONORS, TARGETS)


def plain_gpt2(model, ids, weights, donor=None, start=None):
    """The last logits, and what each sender gave. An edge mixes that with the donor's, by `weights`."""
    body = model.transformer
    sent = {"embedding": body.wte(torch.tensor(ids)) + body.wpe(torch.arange(len(ids))) if start is None else start}
    biases = 0

    def receive(name):
        shares = {sender: weights.get((sender, name), 1) for sender in sent}
        return biases + sum(share * sent[key] + (1 - share) * (donor or sent)[key] for key, share in shares.items())

    for layer, block in enumerate(body.h):
        heads = {}
        for head in range(4):
            q, k, v = (
                block.attn.c_attn(block.ln_1(receive(f"head {layer}.{head} {kind}")))[:, 16 * at + 4 * head :][:, :4]
                for at, kind in enumerate("qkv")
            )
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            heads[f"head {layer}.{head}"] = mixed @ block.attn.c_proj.weight[4 * head : 4 * head + 4]
        sent, biases = sent | heads, biases + block.attn.c_proj.bias
        sent[f"mlp {layer}"] = block.mlp(block.ln_2(receive(f"mlp {layer}")))
    return model.lm_head(body.ln_f(receive("logits")))[-1], sent


def test_each_score_and_each_circuit_are_those_of_a_gpt2_that_is_written_out_edge_by_edge(build, tokenizer):
    model, [ids, donor_ids, [target]] = build(), tokenizer([PROMPTS[2], DONORS[2], TARGETS[2]])["input_ids"]
    edges = hf_cot.attribute_edges(model, tokenizer, PROMPTS[2], DONORS[2], TARGETS[2], steps=1)
    found = {(row["sender"], row["receiver"]): row["score"] for row in edges.rows()}
    assert len(found) == sum(12 * (1 + 5 * layer) + 5 * (layer + 1) for layer in range(3)) + 16
    with torch.no_grad():
        donor = plain_gpt2(model, donor_ids, {})[1]
    weights = {edge: torch.ones((), requires_grad=True) for edge in found}
    plain_gpt2(model, ids, weights, donor)[0].log_softmax(-1)[target].backward()
    assert found == pytest.approx({edge: float(weight.grad) for edge, weight in weights.items()}, abs=1e-5)
    for size in (8, 40, 150):
        kept = [(row["sender"], row["receiver"]) for row in edges.rows(size)]
        assert size // 2 < len(kept) <= size
        # The edges above its last that it leaves out lead nowhere, so keeping them changes nothing.
        logits = plain_gpt2(model, ids, dict.fromkeys(list(found)[list(found).index(kept[-1]) + 1 :], 0), donor)[
            0
        ].detach()
        assert edges.run(size) == pytest.approx([float(logits.log_softmax(-1)[target])], abs=1e-4)


def test_leaving_out_edges_that_do_not_connect_changes_nothing_where_heads_share_keys(build, tokenizer):
    edges = hf_cot.attribute_edges(build("llama"), tokenizer, PROMPTS, DONORS, TARGETS, steps=1)
    graph, generator = edges.pairs.graph, torch.Generator().manual_seed(0)
    circuits = [graph.exists & (torch.rand(graph.exists.shape, generator=generator) < 0.2) for _ in range(10)]
    connected = list(map(graph.connected, circuits))
    assert 0 < sum(each.sum() for each in connected) < sum(each.sum() for each in circuits)
    torch.testing.assert_close(edges.pairs.run(connected), edges.pairs.run(circuits), atol=1e-4, rtol=0)


def test_scores_do_not_depend_on_the_batches_and_a_circuit_runs_on_other_prompts(build, tokenizer, monkeypatch):
    model = build("llama")
    edges = hf_cot.attribute_edges(model, tokenizer, PROMPTS, DONORS, TARGETS)
    monkeypatch.setattr(attribution, "_NUMBERS_AT_ONCE", 1)
    targets = torch.tensor(tokenizer(TARGETS)["input_ids"])
    measure = lambda logits, indices: logits.log_softmax(-1).gather(1, targets[indices])[:, 0]  # noqa: E731
    apart = hf_cot.attribute_edges(model, tokenizer, PROMPTS, DONORS, measure=measure)
    torch.testing.assert_close(apart.scores, edges.scores, atol=1e-5, rtol=1e-4)
    assert edges.on(PROMPTS[1], DONORS[1], TARGETS[1]).run(20) == pytest.approx(edges.run(20)[1:2], abs=1e-5)
    assert edges.curve([20])["score"][0] == pytest.approx(edges.run(20).mean())
    for inputs, cause in (((DONORS,), "either"), ((PROMPTS, TARGETS), "same as its prompt")):
        with pytest.raises(hf_cot.HfCotError, match=cause):
            hf_cot.attribute_edges(model, tokenizer, PROMPTS, *inputs)


def test_gpt2_has_as_many_edges_as_published_and_few_of_them_do_greater_than(pretrained, real_data):
    model, tokenizer = pretrained("openai-community/gpt2")
    with (real_data / "greater_than/greater_than_data.csv").open() as file:
        rows = list(csv.DictReader(file))[:4]
    measure = later_years(tokenizer, [int(row["label"]) for row in rows])
    texts = ([row[column] for row in rows] for column in ("clean", "corrupted"))
    edges = hf_cot.attribute_edges(model, tokenizer, *texts, measure=measure, steps=3)
    none, few, whole = edges.curve([0, 500, len(edges)])["score"]
    assert len(edges) == 32_491
    assert none < 0 < 0.8 * whole < few
