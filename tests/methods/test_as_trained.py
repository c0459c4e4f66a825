"""A saved model that needs its method is asked, read and patched in the way that it was trained."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, DynamicCache

import hf_cot
from hf_cot.hub.model_card import model_card
from hf_cot.models.runner import causal_model, without_runner
from tests.methods import plain
from tests.support import cli, needs_pinned, read, refusal, save_text_model, text_tokenizer, train, train_words

QUICK = {"eval_strategy": "no", "max_eval_samples": 6, "warmup_steps": 1, "learning_rate": 0.02}
KINDS = ["hidden", "soft", "pause", "looped"]


@pytest.fixture(scope="module")
def runs(hops_folder, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("runs"), {"n_embd": 16, "per_device_train_batch_size": 32, "max_steps": 30}
    methods = {kind: {"method": "latent", "latent_input": kind} for kind in KINDS} | {"looped": {"method": "looped"}}
    return {
        kind: hf_cot.train(hops_folder, out=folder / kind, **QUICK, **flags, **own) for kind, own in methods.items()
    }


def plainly(run, kind, question):
    """The stock model, the ids of the question as it is asked, and a function from ids to logits."""
    stock, hops = AutoModelForCausalLM.from_pretrained(run.folder), len(question.split()) - 1
    if kind == "looped":
        return stock, run.tokenizer(question)["input_ids"], partial(plain.looped_logits, stock, blocks=2, loops=hops)
    ids = run.tokenizer(question + " <latent>" * (hops - 1))["input_ids"]
    return stock, ids, partial(plain.latent_logits, stock, latent=len(run.tokenizer) - 1, kind=kind)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_scores_answers_and_generate_are_those_of_the_plain_model(runs, kind):
    run, end = runs[kind], runs[kind].tokenizer.eos_token_id
    rows = [row for split in ("atomic_id", "test_id") for row in read(run.folder / f"predictions/{split}.jsonl")[::2]]
    for row in rows:
        _, ids, logits_of = plainly(run, kind, row["question"])
        written = plain.greedy(logits_of, ids, 4, end)
        assert run.tokenizer.decode(written) == row["output"] == run.ask(row["question"]).output
        assert run.tokenizer(row["prompt"])["input_ids"] == ids
        assert run.model.generate(torch.tensor([ids]), max_new_tokens=4)[0, len(ids) :].tolist() == [*written, end]
        lens = hf_cot.logit_lens(run.model, run.tokenizer, row["question"], f" {row['answer']}")
        assert lens.logprob[0, -1] == pytest.approx(logits_of(ids).log_softmax(-1)[:, lens.target_ids[0]], abs=1e-4)
    assert hf_cot.evaluate(run, max_samples=6) == run.scores
    assert "Answering needs hf_cot" in model_card(run.record, "me/model", False)


@pytest.mark.parametrize("kind", ["hidden", "soft"])
@torch.no_grad()
def test_a_patch_reaches_later_positions_through_the_latents(runs, kind):
    run, prompt, donor = runs[kind], "e1 r0 r1 r2", "e2 r3 r1 r2"
    grid = hf_cot.patch_grid(run.model, run.tokenizer, prompt, donor, " e3")
    stock, ids, logits_of = plainly(run, kind, prompt)
    places, states = [*stock.transformer.h, stock.transformer.ln_f], {}
    hooks = [place.register_forward_pre_hook(lambda at, x: states.update({at: x[0]})) for place in places]
    logits_of(plainly(run, kind, donor)[1])
    for hook in hooks:
        hook.remove()

    def patch(position, place, inputs):
        here = (torch.arange(inputs[0].shape[1]) == position)[None, :, None]
        return torch.where(here, states[place][:, : inputs[0].shape[1]], inputs[0]), *inputs[1:]

    expected = np.zeros(grid.logprob.shape[1:])
    for layer, position in np.ndindex(expected.shape):
        with places[layer].register_forward_pre_hook(partial(patch, position)):
            expected[layer, position] = logits_of(ids)[-1].log_softmax(-1)[grid.target_ids[0]]
    assert grid.logprob[0] == pytest.approx(expected, abs=1e-4)
    heads, seen = hf_cot.patch_heads(run.model, run.tokenizer, prompt, donor, " e3"), []
    joining = stock.transformer.h[1].attn.c_proj
    with joining.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        logits_of(plainly(run, kind, donor)[1])
    with joining.register_forward_pre_hook(
        lambda _, x: torch.cat([seen[-1][:, : x[0].shape[1], :4], x[0][..., 4:]], -1)
    ):
        assert heads.logprob[0, 1, 0] == pytest.approx(
            float(logits_of(ids)[-1].log_softmax(-1)[grid.target_ids[0]]), abs=1e-4
        )
    assert "feeds back" in refusal("edges", run.folder)
    # Nothing but the first latent reads the top state of the question's last token.
    assert abs(expected[-1, 3] - grid.baseline_logprob[0]) > 1e-4


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("kind", KINDS)
def test_analyses_take_the_run_as_it_is_scored(runs, kind):
    run = runs[kind]
    scores = hf_cot.evaluate(run)
    hf_cot.analyze(run, "circuit", split="test_id", examples=8, min_accuracy=0)
    [stage] = read(run.folder / "analyses/final/circuit.json")["splits"]["test_id_3hop"]
    assert stage["accuracy"]["share"] == scores["eval_test_id_3hop_accuracy"]
    assert stage["pieces"] == ["e1", "r1", "r2", "r3", *(() if kind == "looped" else ("z1", "z2"))]
    fed = [(each["from"], each["to"]) for each in stage["connections"] if each["to"][0] == 0]
    assert fed == ([([2, "r3"], [0, "z1"]), ([2, "z1"], [0, "z2"])] if kind in ("hidden", "soft") else [])
    assert len(hf_cot.analyze(run, "bounds", examples=4).to_frame())
    probes = hf_cot.analyze(run, "probe", split="test_id_2hop", layer_step=9).to_frame()
    assert ("z1" in set(probes["at"])) == (kind != "looped")


def test_a_model_is_refused_where_it_would_run_without_its_method(runs, tmp_path):
    run = runs["soft"]
    with pytest.raises(hf_cot.HfCotError, match="trained with the latent method"):
        hf_cot.logit_lens(AutoModelForCausalLM.from_pretrained(run.folder), run.tokenizer, "e1 r1", None)
    assert "Use --method latent" in refusal(*train_words(tmp_path, f"--init_from {run.folder}"))
    with pytest.raises(hf_cot.HfCotError, match="has 4 hops, and the model has blocks for 3"):
        runs["looped"].ask("e1 r1 r1 r1 r1")


@pytest.mark.parametrize(("kind", "tied"), [("pause", True), ("soft", True), ("hidden", False)])
@torch.no_grad()
def test_an_adapter_with_latents_loads_in_stock_peft_and_merges(kind, tied, math_folder, tmp_path):
    base = save_text_model(tmp_path / "base", tie_word_embeddings=tied)
    flags = {"model_name_or_path": base, "use_peft": True, "max_steps": 4, "max_new_tokens": 3, **QUICK}
    with torch.enable_grad():
        run = hf_cot.train(math_folder, out=tmp_path / "run", method="latent", latent_input=kind, **flags)
    assert (tmp_path / "run/adapter_model.safetensors").stat().st_size < 120_000
    ids = run.tokenizer(run.predictions("test")["prompt"][0])["input_ids"]
    assert ids[-1] == len(run.tokenizer) - 1
    expected = plain.latent_logits(AutoPeftModelForCausalLM.from_pretrained(run.folder), ids, ids[-1], kind)
    assert cli("merge", run.folder, "--out", tmp_path / "merged").code == 0
    for model in (run.model, hf_cot.load_run(tmp_path / "merged").model):
        torch.testing.assert_close(model(torch.tensor([ids])).logits[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("name", [pytest.param("cache", marks=needs_pinned("transformers")), "past_key_values"])
@torch.no_grad()
def test_a_cache_is_seen_under_either_name(runs, name):
    run = runs["hidden"]
    prompt = run.tokenizer("e1 r0 r1 <latent>", return_tensors="pt")["input_ids"]
    first, later = DynamicCache(), prompt[:, -2:]  # a latent that the model writes itself is a token like any other
    run.model(prompt, **{name: first})
    with without_runner(run.model):
        expected = run.model(later, **{name: deepcopy(first)}).logits
    torch.testing.assert_close(run.model(later, **{name: first}).logits, expected)
    with pytest.raises(hf_cot.HfCotError, match="needs whole rows"):
        runs["looped"].model(prompt[:, :1], **{name: first})


def test_a_model_with_per_layer_embeddings_takes_only_pauses(math_folder, tmp_path):
    shape = {"head_dim": 12, "global_head_dim": 12, "num_key_value_heads": 2, "hidden_size_per_layer_input": 4}
    size = len(text_tokenizer())
    model = save_text_model(tmp_path / "model", "gemma4_text", vocab_size_per_layer_input=size, **shape)
    flags = f"--method latent --model_name_or_path {model} --use_peft --dataset_name {math_folder} --max_steps 2"
    flags += " --max_new_tokens 2"
    assert "A gemma4_text model needs each token's id" in refusal(*train_words(tmp_path / "run", flags))
    train(tmp_path / "run", flags, "--latent_input", "pause")
    table = causal_model(hf_cot.load_run(tmp_path / "run").model).get_per_layer_input_embeddings().weight
    torch.testing.assert_close(table[size], table[:size].mean(0))
