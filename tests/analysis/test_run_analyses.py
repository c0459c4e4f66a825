"""The bounds, blame, mask and lens commands, on really trained models."""

import json
import math
import shutil
from itertools import product

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot import load_run
from hf_cot.analysis.bounds import divergence
from hf_cot.analysis.shared.inputs import graph_tokens
from hf_cot.data.provenance import recorded_dataset
from hf_cot.store.runs import RunRecord
from hf_cot.tasks.shared.facts import paths_of
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, read, refusal, train, weights


def result(*words):
    outcome = cli(*words, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def stock(folder):
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def log_likelihoods(model, tokenizer, prompt, completions):
    ids, start = torch.tensor(tokenizer([f"{prompt} {text}" for text in completions]).input_ids), len(prompt.split())
    return model(ids).logits.double().log_softmax(-1)[:, start - 1 : -1].gather(2, ids[:, start:, None])[..., 0]


@pytest.fixture(scope="module")
def runs(trained, tmp_path_factory):
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("analyses") / "runs")
    flags = "--n_embd 64 --per_device_train_batch_size 128 --learning_rate 8e-3 --eval_strategy no --max_steps 400"
    train(folder / "noisy", flags, "--dataset_name", folder / "data", "--noise_ratio", 0.3, "--noise_target", "both")
    return folder


@pytest.mark.parametrize(("hops", "style"), [(2, "symbols"), (3, "symbols"), (2, "restated")])
def test_the_kl_of_a_cot_model_sums_over_every_chain(tmp_path, hops, style, monkeypatch):
    cli("data", "composition", "--out", tmp_path / "data", *SMALL_GRAPH, "--hops", hops, "--style", style)
    flags = f"{TINY_MODEL} --max_steps 150 --learning_rate 2e-2 --eval_strategy no --max_eval_samples 1"
    train(tmp_path / "run", flags, "--dataset_name", tmp_path / "data")
    run, (model, tokenizer) = load_run(tmp_path / "run"), stock(tmp_path / "run")
    for path in paths_of(run.chains.splits["test_id"])[:5]:
        prompt, answer = " ".join((path.entities[0], *path.relations)), path.entities[-1]
        form = "{} " * (hops - 1) + answer if style == "symbols" else "{} {} {{}} {} ".format(*prompt.split()) + answer
        chains = [form.format(*steps) for steps in product([f"e{i}" for i in range(30)], repeat=hops - 1)]
        exact = -log_likelihoods(model, tokenizer, prompt, chains).sum(1).logsumexp(0).item()
        true = -log_likelihoods(model, tokenizer, prompt, [form.format(*path.entities[1:-1])])[0]
        terms = divergence.kl_terms(run, graph_tokens(run), path)
        assert terms[:3] == pytest.approx((exact, true[:-1].sum().item(), true[-1].item()), abs=2e-4)
        with monkeypatch.context() as patch:
            patch.setattr(divergence, "_MOST_CHAINS", 1)
            rough = divergence.kl_terms(run, graph_tokens(run), path)
        assert rough.kl - rough.kl_slack - 1e-5 <= exact <= rough.kl + 1e-5


def test_the_printed_bound_is_flagged_under_a_direct_models_gap(runs):
    record, scores = result("bounds", runs / "direct", "--examples", 5000), read(runs / "direct/eval_results.json")
    model, tokenizer = stock(runs / "direct")
    rows = read(runs / "direct/predictions/test_ood.jsonl")
    kl = -sum(log_likelihoods(model, tokenizer, row["prompt"], [row["answer"]]).item() for row in rows) / len(rows)
    [ood] = [row for row in record["bounds"] if row["ood_share"] == 1]
    assert ood["gap"] == pytest.approx(scores["eval_train_sample_accuracy"] - scores["eval_test_ood_accuracy"])
    assert ood["one_sample"] == {
        "value": pytest.approx(math.sqrt(kl / 2), rel=1e-4),
        "below_gap": False,
        "above_one": True,
    }
    assert ood["paper"]["value"] == pytest.approx(math.sqrt(kl / 2 / record["train_size"]), rel=1e-4)
    assert "(under the gap)" in cli("bounds", runs / "direct", "--examples", 20).out


def test_the_noise_bound_takes_its_clean_kl_from_a_clean_run(runs, no_pictures):
    record = result("bounds", runs / "noisy", "--clean-run", runs / "cot", "--examples", 20)
    clean = result("bounds", runs / "cot", "--examples", 20)["splits"]["test_id"]["kl"]
    [row] = [row for row in record["bounds"] if (row["theorem"], row["ood_share"]) == (3, 0)]
    assert row["one_sample"]["value"] == pytest.approx(math.sqrt((0.7 * clean + 0.3 * math.log(60)) / 2))
    asked = result("bounds", runs / "cot", "--noise-ratio", 0.3, "--examples", 20)["bounds"]
    assert [other for other in asked if other["theorem"] == 3][0]["gap"] is None  # noqa: RUF015
    assert "same --reasoning" in refusal("bounds", runs / "noisy", "--clean-run", runs / "direct")
    assert {row["theorem"] for row in result("bounds", runs / "noisy", "--examples", 2)["bounds"]} == {1, 2}
    assert "--clean-run" in refusal("bounds", runs / "noisy", "--noise-ratio", 0.1)


def test_blame_finds_every_wrong_chain_and_the_noisy_rows_that_a_search_finds(runs):
    found = result("blame", runs / "noisy", "--split", "test_id")["splits"]["test_id"]
    wrong = [
        r for r in read(runs / "noisy/predictions/test_id.jsonl") if r["output"].split() != [*r["steps"], r["answer"]]
    ]
    assert [error["question"] for error in found["errors"]] == [row["question"] for row in wrong]
    run = RunRecord.open(runs / "noisy")
    noisy = [
        row for row in recorded_dataset(run.dataset, run.folder).splits["train"].to_pylist() if row["clean_answer"]
    ]
    model, tokenizer = stock(runs / "noisy")
    for error, prediction in zip(found["errors"], wrong, strict=True):
        (head, relation, tail), output = error["fact"], error["output"]
        assert prediction["output"].split()[error["hop"] - 1] == output
        teachers = set()
        for row in noisy:
            (e1, e2, _), (r1, r2), [bridge] = row["entities"], row["relations"], row["steps"]
            if (head, relation, output) in ((e1, r1, bridge), (e2, r2, row["answer"]), (bridge, r2, row["answer"])):
                teachers.add(row["question"])
        assert {row["prompt"] for row in error["noisy_rows"]} == teachers
        alone = log_likelihoods(model, tokenizer, f"{head} {relation}", [tail, output]).exp()[:, 0].tolist()
        assert list(error["probability_as_one_hop"].values()) == pytest.approx(alone, abs=1e-4)
    assert found["explained"]["low"] > 2 * found["chance"]
    assert "no noise" in refusal("blame", runs / "cot")


@torch.no_grad()
def by_hand(model, ids, blocks):
    body = model.transformer
    state = body.wte(ids) + body.wpe(torch.arange(ids.shape[1]))
    causal = torch.full((ids.shape[1],) * 2, -torch.inf).triu(1)[None, None]
    for block in blocks:
        state = block(state, attention_mask=causal)
        state = state[0] if isinstance(state, tuple) else state
    return model.lm_head(body.ln_f(state))


def test_a_looped_model_trains_one_set_of_blocks_and_is_saved_unrolled(graph_folder, tmp_path):
    outcome = train(tmp_path, f"{TINY_MODEL} --n_layer 2 --n_loops 2 --max_steps 20 --dataset_name {graph_folder}")
    model, saved = stock(tmp_path)[0], weights(tmp_path)
    assert model.config.n_layer == 4
    distinct = sum(weight.numel() for name, weight in saved.items() if ".h.2." not in name and ".h.3." not in name)
    assert f"Training {distinct:,} parameters" in outcome.err
    ids = torch.tensor([[3, 34, 35, 7]])
    torch.testing.assert_close(model(ids).logits, by_hand(model, ids, [*model.transformer.h[:2]] * 2))
    assert list(result("mask", tmp_path)["splits"]["test_id"]) == ["mask", "true bridge (control)"]


def test_the_mask_test_counts_what_the_blocks_give_by_hand(runs):
    found, (model, tokenizer) = result("mask", runs / "cot")["splits"]["test_id"], stock(runs / "cot")
    rows = read(runs / "cot/predictions/test_id.jsonl")
    ids = torch.tensor(tokenizer([f"{row['prompt']} <unk>" for row in rows]).input_ids)
    for name, loops in (("mask", 1), ("mask, blocks run twice", 2)):
        top = tokenizer.convert_ids_to_tokens(by_hand(model, ids, [*model.transformer.h] * loops)[:, -1].argmax(-1))
        for part, gold in (("e3", [row["answer"] for row in rows]), ("e2", [row["steps"][0] for row in rows])):
            assert found[name][part]["share"] == sum(a == b for a, b in zip(top, gold, strict=True)) / len(rows)
    assert found["true bridge (control)"]["e3"]["share"] > 0.95
    assert "direct model" in refusal("mask", runs / "direct")


def test_lens_lists_the_models_top_tokens_and_draws_its_maps(runs, tmp_path):
    model, tokenizer = stock(runs / "cot")
    records = result("lens", runs / "cot", "e1 r1 r2", "--donor", "e2 r1 r2", "--back-patch", -1, "--out", tmp_path)
    values, ids = model(**tokenizer("e1 r1 r2", return_tensors="pt")).logits[0, -1].softmax(0).topk(3)
    assert [found["token"] for found in records["top_tokens"][-1]] == tokenizer.convert_ids_to_tokens(ids)
    assert [found["probability"] for found in records["top_tokens"][-1]] == pytest.approx(values.tolist(), abs=1e-5)
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == ["back_patching", "lens", "patching"]
    assert "'e1'" in cli("lens", runs / "cot", "e1 r1", "--out", tmp_path).out
    assert [path.stem for path in tmp_path.glob("*.png")] == ["lens"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["e1 r99"], "'r99'"), (["e1 " * 70], "64"), (["e1 r1", "--donor", "e1"], "as many tokens"), ([""], "rompt")],
)
def test_lens_names_a_bad_prompt(runs, tmp_path, words, cause):
    assert cause in refusal("lens", runs / "cot", *words, "--out", tmp_path)
