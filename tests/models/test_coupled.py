"""Coupled positions, against stock transformers with the positions written out by hand."""

import pickle
import re
import runpy
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot import HfCotError
from hf_cot.hub.model_card import model_card
from hf_cot.training import load_training_data, parse_config
from tests.support import weights

GRAPH = {"entities": 8, "relations": 8, "out_degree": 8, "ood_fraction": 0.3, "ratio": 2, "hops": (2, 3)}
FLAGS = {"n_embd": 32, "n_layer": 1, "n_head": 2, "per_device_train_batch_size": 32, "atomic_share": 0.3}
FLAGS |= {"learning_rate": 1e-2, "max_steps": 500, "save_steps": 450, "eval_strategy": "no", "max_eval_samples": 30}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return hf_cot.build(
        "composition", out=tmp_path_factory.mktemp("coupled") / "data", style="coupled", test_hops=(2, 6), **GRAPH
    )


@pytest.fixture(scope="module")
def run(data):
    return hf_cot.train(data, out=data.folder.parent / "run", **FLAGS)


def stock_logits(model, ids, hops):
    positions = [*range(hops + 2), *range(1, hops + 2), *[hops + 1] * ids.shape[1]][: ids.shape[1]]
    return model(ids, attention_mask=torch.ones_like(ids), position_ids=torch.tensor([positions])).logits


def test_it_answers_twice_the_trained_hops_as_a_stock_model_does_with_those_positions(run):
    assert run.scores["eval_test_ood_6hop_chain_accuracy"] > 0.5
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(run.folder), AutoTokenizer.from_pretrained(run.folder)
    rows = run.predictions("test_ood").to_dict("records")[::4]
    for row in rows:
        ids = tokenizer(f"{row['prompt']} {row['output']}", return_tensors="pt").input_ids
        logits, start = stock_logits(stock, ids, len(row["steps"]) + 1), len(row["prompt"].split())
        assert logits[0, start - 1 : -1].argmax(-1).tolist() == ids[0, start:].tolist()
        torch.testing.assert_close(run.model(ids).logits, logits)
    copy = pickle.loads(pickle.dumps(run.model))
    torch.testing.assert_close(copy.lm_head(copy.transformer(ids).last_hidden_state), logits)
    padded = run.tokenizer([row["prompt"] for row in rows], return_tensors="pt", padding=True)
    generated = run.model.generate(**padded, max_new_tokens=20)[:, padded.input_ids.shape[1] :]
    assert run.tokenizer.batch_decode(generated, skip_special_tokens=True) == [row["output"] for row in rows]


def test_the_lens_reads_it_as_trained_and_refuses_a_stock_copy(run):
    row = run.predictions("test_ood").iloc[-1]
    stock = AutoModelForCausalLM.from_pretrained(run.folder)
    text = f"{row.prompt} {row.question.split()[0]}"
    ids, target = run.tokenizer(text, return_tensors="pt").input_ids, run.tokenizer.convert_tokens_to_ids(row.steps[0])
    lens = hf_cot.logit_lens(run.model, run.tokenizer, text, f" {row.steps[0]}")
    wanted = stock_logits(stock, ids, 6)[0].log_softmax(-1)[:, target]
    assert lens.logprob[0, -1].tolist() == pytest.approx(wanted.tolist(), abs=1e-4)
    with pytest.raises(HfCotError, match="load_run"):
        hf_cot.logit_lens(stock, run.tokenizer, text, " e1")
    with pytest.raises(HfCotError, match="ends at its only <start>"):
        hf_cot.logit_lens(run.model, run.tokenizer, row.question, " e1")


@pytest.mark.usefixtures("no_pictures")
def test_analyses_run_it_as_trained(run):
    stages = hf_cot.analyze(run, "circuit", split="test_id_2hop", examples=20)["splits"]["test_id_2hop"]
    assert {"r1", "e1'"} <= set(stages[0]["depends_on"])
    assert stages[1]["depends_on"] == ["r2", "e2"]
    assert hf_cot.analyze(run, "mask")["splits"]["test_id"]["true bridge (control)"]["e3"]["share"] > 0.9


def test_the_cards_snippet_gives_the_runs_own_output(run, capsys, tmp_path):
    card = model_card(run.record, str(run.folder), has_curves=False)
    assert "the relation that leaves it" in card
    (tmp_path / "snippet.py").write_text(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1])
    runpy.run_path(tmp_path / "snippet.py")
    assert capsys.readouterr().out.strip() == run.ask(run.record.dataset["example"]["question"]).output


def test_a_resumed_run_ends_with_the_same_weights(run, data, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint-500", "analyses"))
    record = folder / "hf_cot_run.json"
    record.write_text(record.read_text().replace('"finished": true', '"finished": false'))
    (folder / "model.safetensors").unlink()
    hf_cot.train(data, out=folder, **FLAGS)
    torch.testing.assert_close(weights(folder), weights(run.folder), rtol=0, atol=0)


@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_training_moves_positions_but_keeps_which_are_shared_and_has_the_stock_loss(data, reasoning, tmp_path):
    flags = f"--dataset_name {data.folder} --output_dir {tmp_path} --n_embd 16 --reasoning {reasoning} --use_cpu"
    config = parse_config([*flags.split(), "--eval_strategy", "no"])
    trainer = config.method.trainer(config, load_training_data(config).chains, None)
    [batch], count = trainer.get_batch_samples()
    words, ring = trainer.processing_class.convert_ids_to_tokens, trainer.model.config.n_positions - 1
    steps = set()
    for ids, positions in zip(batch["input_ids"].tolist(), batch["position_ids"].tolist(), strict=True):
        start = words(ids).index("<start>")
        assert positions[0] == 0
        assert len(set(positions[: start + 1])) == start + 1
        written = positions[1 : start + 1] if reasoning == "cot" else positions[start : start + 1]
        assert positions[start + 1 :][: len(written)] == written
        steps.add((positions[2] - positions[1]) % ring)
    assert steps == (set(range(1, ring)) if reasoning == "cot" else {1})
    assert set(batch["position_ids"][:, 1].tolist()) == set(range(1, ring + 1))
    trainer.model.save_pretrained(tmp_path / "start")
    logits = AutoModelForCausalLM.from_pretrained(tmp_path / "start")(
        batch["input_ids"], attention_mask=torch.ones_like(batch["input_ids"]), position_ids=batch["position_ids"]
    ).logits
    wanted = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())
    torch.testing.assert_close(trainer.compute_loss(trainer.model, batch, count), wanted)


def test_a_question_past_the_models_positions_is_refused(run):
    with pytest.raises(HfCotError, match="needs 11 coupled positions, and the model has 9"):
        run.ask("e1" + " r1" * 9)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"position_offset": 3}, "Leave out --position_offset"),
        ({"n_positions": 6}, "need 8 coupled positions"),
        ({"model_config": "openai-community/gpt2"}, "built-in GPT-2"),
        ({"model_name_or_path": "openai-community/gpt2"}, "learnt from scratch"),
    ],
)
def test_what_cannot_be_coupled_is_refused(data, flags, cause, tmp_path):
    with pytest.raises(HfCotError, match=cause):
        hf_cot.train(data, out=tmp_path, **flags)


def test_a_plug_in_that_gives_positions_has_them_coupled_and_checked(registry, tmp_path):
    class Copy(hf_cot.SymbolTask):
        name = "copy"

        def build(self, settings, rng):
            def row(size, number):
                digits = list(str(number).zfill(size))
                return {"question": " ".join(digits), "steps": digits[:-1], "answer": digits[-1]}

            return self.splits_by_size(row, lambda size: 10**size, [2], [3], rng)

        def positions(self, prompt, reasoning):
            return [0]

    data = hf_cot.build(Copy(), out=tmp_path / "data")
    assert data["train"][0]["style"] == "coupled"
    with pytest.raises(HfCotError, match="for each word"):
        hf_cot.train(data, out=tmp_path / "run")
