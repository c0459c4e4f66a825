"""A comparison is fair, or says why not."""

import json
import shutil

import pytest
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot import format_cot, format_direct
from hf_cot.data.folder import read_dataset
from hf_cot.evaluation.measures import Measures
from hf_cot.hub.model_card import model_card
from hf_cot.store.runs import RunRecord
from hf_cot.tasks.composition import Composition
from hf_cot.tasks.math import Math
from hf_cot.training import parse_config
from tests.models.test_chat import TURNS, chat_tokenizer
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, read, train


def test_both_arms_train_on_the_rows_that_fit_both(math_folder, text_model, tmp_path, no_pictures):
    tokenizer = AutoTokenizer.from_pretrained(text_model)
    rows = load_dataset(str(math_folder), "cot", split="train", cache_dir=str(tmp_path / "cache"))
    lengths = [len(tokenizer(row["prompt"] + row["completion"]).input_ids) + 1 for row in rows]
    limit, runs = sorted(lengths)[10], tmp_path / "runs"
    fit = sum(length <= limit for length in lengths)
    flags = f"--use_cpu --model_name_or_path {text_model} --dataset_name {math_folder} --max_length {limit}"
    flags += " --max_steps 1 --max_new_tokens 1"
    for name, more in {"cot": "", "noisy": "--noise_ratio 1", "direct": "--reasoning direct"}.items():
        train(runs / name, f"{flags} {more}")
        assert read(runs / name / "train_results.json")["train_rows"] <= fit < 24
    shutil.rmtree(runs / "noisy")
    assert "different rows" not in cli("report", runs).err
    assert f"training rows,{fit}" in (runs / "report/tables/settings.csv").read_text()
    assert f"The {fit} that fit `max_length`, of 24" in model_card(RunRecord.open(runs / "direct"), "ada/run", False)

    train(runs / "all", f"{flags} --reasoning direct --same_rows false")
    assert f"24 (all), and {fit} (cot; direct)" in cli("report", runs).err
    assert "trained on different rows" in (runs / "report/report.html").read_text()


@pytest.mark.parametrize("task", ["math", "text"])
@pytest.mark.parametrize("style", ["alpaca", "chat"])
def test_only_the_cot_prompt_asks_for_steps(task, style):
    row = {"task": task, "style": style, "question": "Pens?", "steps": ["Count."], "answer": "3"}
    assert "step by step" in str(format_cot(row)["prompt"])
    assert "step by step" not in str(format_direct(row)["prompt"])


def test_positions_are_sized_from_every_split_and_a_row_without_room_is_named(tmp_path):
    long_tests = ["--style", "restated", "--test-hops", 22, "--ood-fraction", 0.5, "--ratio", 1]
    assert cli("data", "composition", "--out", tmp_path / "data", *SMALL_GRAPH[:-4], *long_tests).code == 0
    flags = f"{TINY_MODEL} --dataset_name {tmp_path / 'data'} --max_steps 1 --eval_strategy no --max_eval_samples 2"
    assert "no room" not in train(tmp_path / "sized", flags).err
    assert read(tmp_path / "sized/config.json")["n_positions"] == (1 + 22) + (1 + 2 * 22)

    outcome = train(tmp_path / "short", flags, "--n_positions", 67)
    assert outcome.err.index("68 positions, and the model has 67") < outcome.err.index("Training ")
    assert "test_ood: 2 of 2 rows have no room" in outcome.out
    assert all(row["no_room"] for row in read(tmp_path / "short/predictions/test_ood.jsonl"))
    assert "eval_atomic_id_no_room" not in read(tmp_path / "short/eval_results.json")


def test_the_task_says_what_a_fact_is(graph_folder, monkeypatch):
    def facts():
        config = parse_config(["--dataset_name", str(graph_folder)])
        return config.method.trainer(config, read_dataset(graph_folder), None).encoded_rows.facts.sum()

    assert facts() == 30 * 5
    monkeypatch.delattr(Composition, "is_fact")  # as in a task of one's own, whose rows may lack steps
    assert facts() == 0


def test_a_type_never_takes_the_key_of_a_measure_or_of_another_type():
    types = ["Paper", "C++", "C#", "a", "a strict", "chain", "hard"]
    chains = [{"steps": [], "answer": "1", "type": name} for name in types]
    verdicts = [{"strict": False, "paper": name != "Paper"} for name in types]
    rows = [{"predicted_answer": "2", "correct": False, "cut_off": False, "verdicts": each} for each in verdicts]
    metrics = (
        Measures(Math(), "cot")
        .of_splits(
            {"test": chains, "test_hard": chains[:1]},
            {"test": rows, "test_hard": rows[:1]},
            {"test": {}, "test_hard": {}},
        )
        .keyed()
    )
    assert metrics["eval_test_paper_accuracy"] == 6 / 7
    assert sum(key.endswith("_n") for key in metrics) == 2 + len(types)
    assert "eval_test_chain_accuracy" not in metrics


def test_an_adapter_that_cannot_learn_to_end_its_turn_is_warned_of(math_folder, text_model, tmp_path):
    tokenizer, model = chat_tokenizer(TURNS, "<|turn|>", "<|end|>"), AutoModelForCausalLM.from_pretrained(text_model)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(tmp_path / "base")
    flags = f"--use_cpu --use_peft --model_name_or_path {tmp_path / 'base'} --dataset_name {math_folder} --json"
    flags += " --chain_style chat --max_steps 1 --max_new_tokens 1"

    def warned(name, *more):
        model.save_pretrained(tmp_path / "base")
        outcome = train(tmp_path / name, flags, *more)
        assert json.loads(outcome.out)["eval_test_cut_off"] == 5
        return "end-of-turn token, <|end|>" in outcome.err

    assert warned("unlisted")
    assert not warned("head trained", "--lora_modules_to_save", "lm_head")
    model.generation_config.eos_token_id = len(tokenizer) - 1
    assert not warned("trained")
    model.lm_head.weight.data[-1] = model.lm_head.weight.data[-2]
    assert warned("like an unused token")
