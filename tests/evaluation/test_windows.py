import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import cli, read, refusal

GRAPH = ["--entities", "60", "--relations", "10", "--out-degree", "8", "--ood-fraction", "0.15", "--ratio", "0.1"]


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("longer")
    assert cli("data", "composition", "--out", folder, *GRAPH, "--test-hops", 2, "--test-hops", 4).code == 0
    return folder


def evaluated(weights, data, out, *flags):
    outcome = cli("evaluate", weights, "--dataset", data, "--out", out, "--max-samples", 40, "--json", *flags)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize(("weights", "hops"), [("cot", 2), ("cot/checkpoint-250", 2), ("cot", 3), ("direct", 1)])
def test_each_part_starts_from_the_models_own_bridge_as_with_stock_generate(trained, longer, tmp_path, weights, hops):
    scores = evaluated(trained / weights, longer, tmp_path, "--hops-at-once", hops)
    model = AutoModelForCausalLM.from_pretrained(trained / weights)
    tokenizer = AutoTokenizer.from_pretrained(trained / weights)

    def written(words):
        prompt, limit = tokenizer(" ".join(words), return_tensors="pt"), 2 * len(words)
        new = model.generate(**prompt, max_new_tokens=limit, do_sample=False)[0, len(words) :]
        return tokenizer.decode(new, skip_special_tokens=True).split()

    rows, chains, parts = read(tmp_path / "predictions/test_ood.jsonl"), 0, 0
    for row in rows:
        (head, *relations), truth = row["question"].split(), [*row["steps"], row["answer"]]
        outputs = []
        for start in range(max(1, len(relations) - hops + 1)):
            outputs.append(written([outputs[-1][0] if outputs else head, *relations[start : start + hops]]))
        chain = [*(output[0] for output in outputs[:-1]), *outputs[-1]]
        assert [*row["predicted_steps"], row["predicted_answer"]] == chain
        chains += chain == truth
        parts += all(output == truth[start : start + hops] for start, output in enumerate(outputs))
    assert {len(row["steps"]) for row in rows} == {1, 3}
    assert scores["eval_test_ood_chain_accuracy"] == chains / len(rows)
    assert scores["eval_test_ood_parts_accuracy"] == parts / len(rows)


def test_a_two_hop_model_answers_four_hops_only_in_parts(trained, longer, tmp_path):
    whole = evaluated(trained / "cot", longer, tmp_path / "whole")
    parts = evaluated(trained / "cot", longer, tmp_path / "parts", "--hops-at-once", 2)
    assert whole["eval_test_id_4hop_chain_accuracy"] == 0
    assert parts["eval_test_id_4hop_chain_accuracy"] >= 0.9
    assert parts["eval_test_ood_2hop_accuracy"] == whole["eval_test_ood_2hop_accuracy"]


def test_what_cannot_be_asked_in_parts_is_refused(trained, text_model, math_folder):
    assert "writes no bridge" in refusal("evaluate", trained / "direct", "--hops-at-once", 2)
    assert "is no run" in refusal("evaluate", text_model, "--dataset", math_folder, "--hops-at-once", 1)
