"""Runs in a form, and runs that have both modes, from their flags to their reports."""

import re

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot import HfCotError
from hf_cot.analysis.faithfulness.changes import Changes
from hf_cot.hub.model_card import model_card
from hf_cot.plugins.form import Form
from hf_cot.sweeps.grid import read_sweep
from hf_cot.training.config import build_config, resolve
from hf_cot.training.flags import keyword_settings, typed_settings
from hf_cot.training.plan import dataset_for, planned_run
from tests.models.test_chat import TURNS, chat_tokenizer
from tests.support import REPOSITORY, cli, read, save_text_model

pytestmark = pytest.mark.usefixtures("no_pictures")
TINY = {"n_embd": 8, "n_head": 2, "per_device_train_batch_size": 8, "max_steps": 2, "warmup_steps": 0}
TINY |= {"max_eval_samples": 4, "eval_strategy": "no"}
LEARNS = {"n_embd": 32, "per_device_train_batch_size": 48, "atomic_share": 0.2, "learning_rate": 1e-2}
LEARNS |= {"warmup_steps": 10, "max_steps": 150, "max_eval_samples": 20}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    settings = {"entities": 5, "relations": 4, "out_degree": 4, "ood_fraction": 0.3, "ratio": 2.5, "hops": 3}
    return hf_cot.build("composition", out=tmp_path_factory.mktemp("forms") / "data", **settings)


@pytest.fixture(scope="module")
def half(graph):
    """Half of its rows have their chain, in reverse."""
    flags = LEARNS | {"chain_form": "reversed", "cot_share": 0.5, "eval_steps": 150, "curve_samples": 4}
    return hf_cot.train(graph, out=graph.folder.parent / "runs/half", **flags)


def trainer_for(graph, folder, **flags):
    return trainer_with(graph.folder, folder, TINY | flags)


def trainer_with(data, folder, flags):
    config = build_config(keyword_settings(flags | {"dataset_name": data, "output_dir": folder}))
    rows = dataset_for(config.settings, folder)
    chains = rows.chains.written_for(planned_run(config.settings, folder, rows).settings)
    return config.method.trainer(config, chains, config.method_settings)


def texts(trainer, examples):
    return [trainer.vocabulary.decode(each.prompt + each.completion[:-1]) for each in examples]


def test_a_filler_model_that_writes_its_dots_has_the_whole_chain(graph, tmp_path):
    run = hf_cot.train(graph, out=tmp_path, chain_form="filler", chain_style="coupled", eval_strategy="no", **LEARNS)
    rows = run.predictions("train_sample")
    assert list(rows.output) == [f". . . {answer}" for answer in rows.answer]
    assert run.scores["eval_train_sample_chain_accuracy"] == 1
    assert run.scores["eval_atomic_ood_chain_accuracy"] == 1
    [stage] = hf_cot.analyze(run, "circuit", split="train_sample", examples=4)["splits"]["train_sample"]
    assert stage["target"] == "answer"
    assert stage["accuracy"]["share"] > 0.9
    for name, why in (("faithfulness", "no step comes before the answer"), ("mask", "without --chain_form")):
        with pytest.raises(HfCotError, match=why):
            hf_cot.analyze(run, name)
    with pytest.raises(HfCotError, match="Ask it with cot"):
        run.ask("e1 r1", reasoning="direct")


def test_each_mode_is_scored_as_stock_transformers_answers_it(half):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(half.folder), AutoTokenizer.from_pretrained(half.folder)

    def written(prompt):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        return tokenizer.decode(model.generate(ids, max_new_tokens=8)[0, ids.shape[1] :], skip_special_tokens=True)

    true = {row["question"]: row["entities"] for row in half.dataset["test_id"]}
    for split, cue, places in (("test_id", " <cot>", (2, 1, 3)), ("test_id_direct", "", (3,))):
        rows = half.predictions(split)
        outputs = [written(question + cue).split() for question in rows.question]
        assert {len(output) for output in outputs} == {len(places)}
        right = [out == [true[text][at] for at in places] for text, out in zip(rows.question, outputs, strict=True)]
        assert half.scores[f"eval_{split}_chain_accuracy"] == sum(right) / len(right) > 0
        assert half.ask(rows.question[0], reasoning=rows.reasoning[0]).output.split() == outputs[0]


def test_both_modes_reach_the_history_the_report_and_the_card(half):
    direct = hf_cot.evaluate(half, reasoning="direct", max_samples=20)
    asked_directly = {key: value for key, value in half.scores.items() if "_direct" in key}
    assert dict(direct).items() > {key.replace("_direct", ""): value for key, value in asked_directly.items()}.items()
    assert not any("atomic" in key for key in asked_directly)
    both = hf_cot.evaluate(half, max_samples=20)
    assert (dict(both), both.folder == direct.folder) == (dict(half.scores), False)
    assert half.history["eval_test_ood_direct_accuracy"].notna().any()
    assert {"test_ood", "test_ood_direct"} <= set(hf_cot.load_results(half).query("final").split)
    assert half.record.shortcuts["test_ood_direct"] == half.record.shortcuts["test_ood"]
    assert cli("report", half.folder).code == 0
    assert "test_ood_direct" in (half.folder / "report/tables/accuracy.csv").read_text()
    assert "reasoning_direct" in (half.folder / "report/tables/evaluations.csv").read_text()
    card = model_card(half.record, "ada/run", False)
    assert "in reverse order in 50% of its rows" in card
    assert re.search(r"prompt = '(.*) <cot>'\n# For the answer alone: prompt = '\1'", card)


def test_analyses_follow_the_order_of_writing(half):
    stages = hf_cot.analyze(half, "circuit", split="train_sample", examples=4)["splits"]["train_sample"]
    assert [stage["target"] for stage in stages] == ["s2", "s1", "answer"]
    found = hf_cot.analyze(half, "faithfulness", split="test_id", examples=6)
    assert (found["can_follow"], found["splits"]["test_id"]["chains"]) == (False, 6)
    with pytest.raises(HfCotError, match="does not start with"):
        hf_cot.evaluate(half, hops_at_once=2)
    assert hf_cot.evaluate(half, hops_at_once=1)["eval_test_ood_chain_accuracy"] == 1


def test_an_edit_of_a_step_that_skip_keeps_leads_on_from_its_own_hop(graph):
    settings = {"chain_style": "symbols", "same_prompt": False, "close_thinking": True, "chain_form": "skip"}
    changes = Changes(graph.chains.written_for(settings), "symbols", has_symbols=True)
    facts = {row["question"]: row["answer"] for row in graph["train"] if not row["steps"]}
    for row in graph["test_id"].select(range(5)):
        assert changes._leads_to(row, ["e3"]) == facts[f"e3 {row['relations'][2]}"]


def test_a_share_trains_each_row_in_one_mode_which_noise_does_not_change(graph, tmp_path):
    def trained(**flags):
        trainer = trainer_for(graph, tmp_path, **flags)
        return texts(trainer, trainer.examples(0)), trainer

    (whole, _), (direct, _), (mixed, trainer) = trained(), trained(reasoning="direct"), trained(cot_share=0.3)
    has_chain = ["<cot>" in text for text in mixed]
    assert [text.replace(" <cot>", "") for text in mixed] == [
        pair[own] for own, pair in zip(has_chain, zip(direct, whole, strict=True), strict=True)
    ]
    assert 0 < sum(has_chain) < len(mixed) / 2
    assert not any(own for own, row in zip(has_chain, graph["train"], strict=True) if not row["steps"])
    assert texts(trainer, trainer.encoded_rows) == mixed
    assert ["<cot>" in text for text in trained(cot_share=0.3, noise_ratio=1)[0]] == has_chain
    assert ["<cot>" in text for text in trained(cot_share=0.3, seed=1)[0]] != has_chain


def test_curricula_take_away_what_the_form_writes(graph, tmp_path):
    row = graph["train"][-1]
    _, first, second, answer = row["entities"]
    latent = trainer_for(graph, tmp_path, method="latent", chain_form="reversed", max_steps=8)
    latent.enter(1)
    assert texts(latent, latent.examples(1))[-1].endswith(f"<latent> {first} {answer}")
    skipping = trainer_for(graph, tmp_path, method="latent", chain_form="skip", max_steps=8)
    assert (skipping.last_stage, texts(skipping, skipping.examples(0))[-1].split()[4:]) == (1, [second, answer])
    fading = trainer_for(graph, tmp_path, method="internalize", chain_form="filler", max_steps=8)
    assert (fading.last_stage, texts(fading, fading.examples(0))[-1]) == (2, f"{row['question']} . . {answer}")


def test_rewards_go_on_in_the_form_and_the_modes_of_the_earlier_run(half, tmp_path):
    flags = {"max_steps": 1, "max_eval_samples": 2, "eval_strategy": "no", "num_generations": 2, "temperature": 0.01}
    flags |= {"init_from": half.folder, "method": "rejection", "per_device_train_batch_size": 32}
    run = hf_cot.train(out=tmp_path / "on", reward="chain", **flags)
    assert run.record.kind == "rejection, cot, reversed, share 0.5"
    assert run.history.reward.max() > 0.9  # which it is only if each row is asked and judged in its own mode
    with pytest.raises(HfCotError, match="nothing would teach --chain_form skip"):
        hf_cot.train(out=tmp_path / "other", chain_form="skip", **flags)
    for given, kept in (({"reasoning": "direct"}, "full"), ({"method": "internalize"}, "reversed")):
        values = resolve({"init_from": str(half.folder)} | given)
        assert (values["chain_form"], values["cot_share"]) == (kept, None)


def test_a_run_does_not_go_on_in_another_form(half, graph):
    with pytest.raises(HfCotError, match=r"--chain_form was reversed and is now full; --cot_share was 0.5"):
        hf_cot.train(graph, out=half.folder, **LEARNS)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ({"chain_form": "skip", "reasoning": "direct"}, "direct has none"),
        ({"keep_every": 3}, "no effect without --chain_form skip"),
        ({"cot_share": 0.5, "same_prompt": True}, "cannot be the same"),
        ({"cot_share": 0.5, "method": "latent"}, "it has one mode"),
        ({"cot_share": 0.5, "method": "looped", "reasoning": "cot"}, "differ by mode"),
        ({"chain_form": "filler", "noise_ratio": 0.1}, "--chain_form filler never shows"),
        ({"cot_share": 0.0, "noise_ratio": 0.1}, "--cot_share 0 never shows"),
        ({"chain_form": "filler", "method": "latent"}, "has none there"),
        ({"chain_form": "answer_first", "method": "internalize"}, "has the answer"),
        ({"chain_form": "answer_first", "teacher_forcing": False}, "has none there"),
    ],
)
def test_flags_that_make_no_sense_with_a_form_are_refused(flags, why):
    with pytest.raises(HfCotError, match=why):
        resolve(flags)


@pytest.mark.parametrize(("name", "arms"), [("forms", 10), ("cot_share", 6), ("cot_share_control", 2)])
def test_a_study_has_arms_that_differ_and_are_equally_long(name, arms):
    runs = read_sweep(REPOSITORY / f"recipes/studies/{name}.yaml").runs
    flags = [resolve(typed_settings(run.train, "train")) for run in runs[::3]]
    assert (
        len({(str(run.data), Form.of(own), own["reasoning"]) for run, own in zip(runs[::3], flags, strict=True)})
        == arms
    )
    assert len({own["max_steps"] for own in flags}) == 1


def test_a_chat_model_is_tuned_in_a_form_on_the_rows_and_with_the_limit_of_whole_chains(math_folder, tmp_path):
    tokenizer = chat_tokenizer(TURNS, "<|turn|>", "<|end|>")
    model = save_text_model(tmp_path / "model")
    grown = AutoModelForCausalLM.from_pretrained(model)
    grown.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    grown.save_pretrained(model), tokenizer.save_pretrained(model)
    flags = {"model_name_or_path": model, "chain_style": "chat", "max_steps": 1, "max_new_tokens": 2}

    def trainer(**more):
        return trainer_with(math_folder, tmp_path, flags | more)

    limit = {"max_length": int(sorted(trainer().encoded_rows.lengths)[10])}
    assert trainer(cot_share=0.0, **limit).table == trainer(**limit).table
    first = trainer(chain_form="answer_first")
    assert texts(first, first.encoded_rows)[0].endswith("assistant\nThe answer is: 1\n<because>\nShe has 0+1=1.")

    run = hf_cot.train(math_folder, out=tmp_path / "run", chain_form="filler", cot_share=0.5, **flags)
    cot, direct = (read(run.folder / f"predictions/{split}.jsonl")[0] for split in ("test", "test_direct"))
    assert ("step by step" in cot["prompt"], "step by step" in direct["prompt"]) == (True, False)
    assert cot["steps"] == [". . ."]
