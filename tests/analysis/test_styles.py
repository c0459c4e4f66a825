"""Evaluation, noise and circuits on a graph whose chains are restated, or written in words."""

import json
from random import Random

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot.core.errors import HfCotError
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition
from hf_cot.tasks.composition.first_names import FIRST_NAMES
from hf_cot.tasks.composition.tokens import WordsTokens
from hf_cot.tasks.shared.facts import paths_of
from hf_cot.tasks.shared.graph_subtasks import graph_subtasks
from tests.support import cli, read, refusal, train

pytestmark = pytest.mark.usefixtures("no_pictures")
GRAPH = "--entities 30 --relations 8 --out-degree 8 --ood-fraction 0.25 --ratio 3 --split-by relation"


def result(*words):
    outcome = cli(*words, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@pytest.fixture(scope="module")
def restated(tmp_path_factory):
    """A little noise and no offsets, so that it makes mistakes of every kind."""
    folder = tmp_path_factory.mktemp("restated")
    result("data", "composition", "--out", folder / "data", *GRAPH.split(), "--style", "restated")
    flags = "--n_embd 48 --per_device_train_batch_size 64 --learning_rate 8e-3 --max_steps 350 --eval_strategy no"
    train(folder / "run", flags, "--dataset_name", folder / "data", "--noise_ratio", 0.1)
    return folder / "run"


def truth(row):
    (e1, r1, r2), [e2] = row["question"].split(), row["steps"]
    return [e1, r1, e2, r2, row["answer"]]


def test_scores_are_those_of_stock_generate(restated):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(restated), AutoTokenizer.from_pretrained(restated)
    scores = read(restated / "eval_results.json")
    for split in ("test_id", "test_ood"):
        rows = read(restated / f"predictions/{split}.jsonl")
        ids = model.generate(**tokenizer([row["prompt"] for row in rows], return_tensors="pt"), max_new_tokens=12)
        pairs = list(zip(tokenizer.batch_decode(ids[:, 3:], skip_special_tokens=True), map(truth, rows), strict=True))
        right = {
            "accuracy": [output.split()[-1] == true[-1] for output, true in pairs],
            "chain_accuracy": [output.split() == true for output, true in pairs],
            "hop1_accuracy": [output.split()[:3][-1] == true[2] for output, true in pairs],
        }
        assert {key: scores[f"eval_{split}_{key}"] for key in right} == {k: sum(v) / len(v) for k, v in right.items()}
    assert scores["eval_test_id_accuracy"] > 0.7
    assert scores["eval_test_ood_copy_accuracy"] < 1
    parts = result("evaluate", restated, "--hops-at-once", 1)
    assert parts["eval_test_ood_parts_accuracy"] > 0.9


def test_a_stage_is_right_only_with_its_copies_and_reads_them(restated):
    splits = result("circuit", restated, "--split", "test_id", "--split", "test_ood")["splits"]
    for split, stages in splits.items():
        rows = read(restated / f"predictions/{split}.jsonl")
        reached = [sum(row["output"].split()[:end] == truth(row)[:end] for row in rows) for end in (0, 3, 5)]
        assert [stage["accuracy"]["share"] for stage in stages] == [reached[1] / reached[0], reached[2] / reached[1]]
    second = splits["test_id"][1]
    assert second["pieces"] == ["e1", "r1", "r2", "e1'", "r1'", "e2", "r2'"]
    assert [name for name, found in second["inputs"].items() if found["donor_target"] == "another"] == ["e2", "r2'"]
    assert {"e2", "r2'"} <= set(second["depends_on"])


def test_blame_finds_every_wrong_chain_and_explains_no_wrong_copy(restated):
    errors = result("blame", restated, "--split", "test_mixed")["splits"]["test_mixed"]["errors"]
    wrong = [row for row in read(restated / "predictions/test_mixed.jsonl") if row["output"].split() != truth(row)]
    assert [error["question"] for error in errors] == [row["question"] for row in wrong]
    for error, row in zip(errors, wrong, strict=True):
        output, true = [*row["output"].split(), "<eos>"], [*truth(row), "<eos>"]
        at = next(at for at in range(6) if output[at] != true[at])
        assert (error["output"], error["hop"]) == (output[at], 1 if at < 3 else 2)
        assert error["wrong_tail"] == (at in (2, 4) and output[at][0] == "e")
    assert {error["wrong_tail"] for error in errors} == {True, False}


def test_the_mask_stands_among_the_copies(restated):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(restated), AutoTokenizer.from_pretrained(restated)
    found, rows = result("mask", restated)["splits"]["test_id"], read(restated / "predictions/test_id.jsonl")
    for name, bridge in (("mask", "<unk>"), ("true bridge (control)", "{2}")):
        texts = [f"{row['prompt']} {{0}} {{1}} {bridge} {{3}}".format(*truth(row)) for row in rows]
        top = model(**tokenizer(texts, return_tensors="pt")).logits[:, -1].argmax(-1)
        right = [token == row["answer"] for token, row in zip(tokenizer.convert_ids_to_tokens(top), rows, strict=True)]
        assert found[name]["e3"]["share"] == sum(right) / len(rows)
    assert result("bounds", restated, "--examples", 5)["splits"]["test_id"]["kl"] < 1


def graph(names):
    return build_composition(CompositionSettings(25, 6, 5, 0.3, ratio=(1.0,), hops=(3,), style="words", names=names))


@pytest.mark.parametrize("model", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_pieces_in_words_are_the_trained_tokens_up_to_the_target(model, reasoning):
    data, tokenizer = graph("people"), AutoTokenizer.from_pretrained(model)
    assert {len(tokenizer(f" {name}").input_ids) for name in FIRST_NAMES} == {1}
    tokens, table, donors = WordsTokens(data, tokenizer, reasoning == "cot"), data.splits["test_id"][:10], 0
    for row, path in zip(table.to_pylist(), paths_of(table), strict=True):
        trained = tokenizer("".join(data.task.write(row, reasoning, "words"))).input_ids
        for stage in graph_subtasks(tokens, 3, reasoning == "cot"):
            own = stage.pieces(path)
            ids = [*(token for piece in own.values() for token in piece), *stage.target(path)]
            assert ids == trained[: len(ids)]
            for name in filter(stage.is_changeable, own):
                if donor := next(stage.donors(path, name, Random(0)), None):
                    donors += 1
                    assert [key for key in own if own[key] != donor[key]] == [name]
        assert ids == trained
    assert donors > 20


def test_names_change_no_fact_and_those_that_start_alike_are_refused(tmp_path):
    numbered, people = graph("numbered"), graph("people")
    renamed = [
        [FIRST_NAMES[int(name[1:])] for name in path] for path in numbered.splits["train"]["entities"].to_pylist()
    ]
    assert renamed == people.splits["train"]["entities"].to_pylist()
    with pytest.raises(HfCotError, match="only 1 different"):
        WordsTokens(numbered, AutoTokenizer.from_pretrained("openai-community/gpt2"), cot=True)
    assert "100 entities" in refusal("data", "composition", "--out", tmp_path, "--names", "people")
