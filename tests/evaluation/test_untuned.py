import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from tests.support import cli, read, refusal, sum_row


def test_a_plain_folder_writes_what_stock_generate_does(text_model, math_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for reasoning in ("cot", "direct"):
        outcome = cli("evaluate", text_model, "--dataset", math_folder, "--reasoning", reasoning, "--max-new-tokens", 5)
        assert "5 of 5 outputs were cut off" in outcome.out
    model, tokenizer = AutoModelForCausalLM.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    folders = list(tmp_path.glob("outputs/evaluations/*"))
    assert len(folders) == 2
    for folder in folders:
        for row in read(folder / "predictions/test.jsonl"):
            assert ("step by step" in row["prompt"]) == (read(folder / "eval_settings.json")["reasoning"] == "cot")
            batch = tokenizer(row["prompt"], return_tensors="pt")
            new = model.generate(**batch, max_new_tokens=5, do_sample=False)[0, batch.input_ids.shape[1] :]
            assert tokenizer.decode(new) == row["output"]


def test_evaluate_and_score_agree_under_every_rule_and_type(text_model, tmp_path, monkeypatch):
    rows = [sum_row(n) | {"type": "even" if n % 2 == 0 else "odd"} for n in range(5)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    cli("data", "math", "--out", tmp_path / "data", "--train", tmp_path / "rows.json", "--test", tmp_path / "rows.json")
    written = [
        " #### 1\nSo, The answer is: 1",
        " She has 3 pens.",
        " The answer is: 4.7",
        " The answer is: 7",
        " No idea.",
    ]
    outputs = {index: Continuation([], index in (0, 3), None, text) for index, text in enumerate(written)}
    monkeypatch.setattr(LocalGenerator, "write", lambda self, prompts, temperature, receive: receive(outputs))
    outcome = cli("evaluate", text_model, "--dataset", tmp_path / "data", "--out", tmp_path / "out")
    assert "50% of the right answers lack the marker" in outcome.out

    ours = read(tmp_path / "out/eval_results.json")
    assert {row["task"] for row in read(tmp_path / "out/predictions/test.jsonl")} == {"math"}
    scored = json.loads(cli("score", tmp_path / "out/predictions/test.jsonl", "--json").out)
    assert [scored[rule] for rule in ("strict", "flexible", "paper")] == [0.2, 0.4, 0.6]
    assert (scored["cut_off"], scored["flexible_unparsed"]) == (ours["eval_test_cut_off"], ours["eval_test_unparsed"])
    for name, scores in (("test", scored), ("test_odd", scored["types"]["odd"])):
        assert ours[f"eval_{name}_accuracy"] == scores["flexible"]
        for rule in ("strict", "flexible", "paper"):
            assert ours[f"eval_{name}_{rule}_accuracy"] == scores[rule]
            assert ours[f"eval_{name}_{rule}_accuracy_high"] == scores[f"{rule}_high"]


def test_a_hub_model_is_asked_in_its_own_chat_template(real_data, math_folder, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    limits = ["--max-samples", 1, "--max-new-tokens", 4, "--style", "chat", "--reasoning", "direct"]
    assert cli("evaluate", name, "--dataset", math_folder, "--out", tmp_path, *limits).code == 0
    [row] = read(tmp_path / "predictions/test.jsonl")
    chat = [{"role": "user", "content": row["question"]}]
    tokenizer = AutoTokenizer.from_pretrained(name)
    opened = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert row["prompt"] == f"{opened}The answer is:"


@pytest.mark.parametrize(("text", "cause"), [("learning_rate: 1", "unknown key"), ("dataset: [a, b]", "one value")])
def test_a_bad_config_is_refused(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    assert cause in refusal("evaluate", "--config", tmp_path / "bad.yaml")


def test_a_model_that_is_no_run_needs_a_dataset_and_a_free_folder(text_model, math_folder):
    assert "--dataset" in refusal("evaluate", text_model)
    assert "other work" in refusal("evaluate", text_model, "--dataset", math_folder, "--out", math_folder)
