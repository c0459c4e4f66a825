"""Mixtures: their rows, what they refuse, and how a run on one is judged."""

import shlex
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_cot
from hf_cot import HfCotError
from hf_cot.data.folder import MANIFEST
from hf_cot.data.noise import add_noise
from hf_cot.data.provenance import recorded_dataset
from hf_cot.training.order import FactOrder
from tests.support import cli, read, refusal

GRAPH = {"entities": 12, "relations": 6, "out_degree": 5, "ood_fraction": 0.2, "ratio": 1}
TINY = {"n_embd": 8, "n_head": 2, "per_device_train_batch_size": 8, "max_steps": 2, "eval_strategy": "no"}
TINY |= {"max_eval_samples": 6}


@cache
def sums(**settings):
    return hf_cot.build("arithmetic", **{"digits": 2, "train_rows": 60, "test_rows": 4, "test_digits": 3} | settings)


@cache
def parity(**settings):
    return hf_cot.build("state", **{"length": 6, "train_rows": 30, "test_rows": 4, "test_length": 8} | settings)


@cache
def graph(**settings):
    return hf_cot.build("composition", **GRAPH | settings)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of three tasks, in two styles."""
    folder = tmp_path_factory.mktemp("mixture")
    parts = {"sums": sums(), "parity": parity(), "graph": graph(style="restated")}
    data = hf_cot.mix(parts, weights={"sums": 3, "parity": 1, "graph": 2}, out=folder / "data")
    return hf_cot.train(data, out=folder / "run", noise_ratio=0.3, **TINY)


@pytest.mark.parametrize("weights", [None, {"sums": 1, "parity": 3}, {"sums": 0.7, "parity": 0.1}])
def test_a_weight_is_a_share_of_the_rows_and_every_row_is_there(weights):
    both = hf_cot.mix({"sums": sums(), "parity": parity()}, weights=weights)
    times = {
        name: Counter(row["question"] for row in both["train"] if row["mixture_part"] == name)
        for name in ("sums", "parity")
    }
    for name, part in (("sums", sums()), ("parity", parity())):
        assert times[name].keys() == set(part["train"]["question"])
        assert max(times[name].values()) - min(times[name].values()) <= 1
        assert both[f"test_ood_{name}"]["question"] == part["test_ood"]["question"]
        assert both.shortcuts[f"test_ood_{name}"] == part.shortcuts["test_ood"]
    ratio = weights["sums"] / weights["parity"] if weights else 2
    assert times["sums"].total() / times["parity"].total() == pytest.approx(ratio)
    assert min(max(each.values()) for each in times.values()) == 1


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 60), st.sampled_from([0.3, 0.6]))
def test_facts_get_their_share_within_their_own_part(facts, chains, others, share):
    is_fact = np.repeat([True, False, False], [facts, chains, others])
    [stream] = FactOrder(is_fact, share, 16, 0, np.repeat([0, 1], [facts + chains, others])).streams
    assert set(stream.rows) == set(range(len(is_fact)))
    drawn = np.histogram(stream.rows, [0, facts, facts + chains, len(is_fact)])[0]
    wanted = np.array([share * (facts + chains), (1 - share) * (facts + chains), others]) / len(is_fact)
    assert drawn == pytest.approx(wanted * drawn.sum(), abs=1.5)


def test_each_part_is_judged_as_it_would_be_alone(run):
    assert run.settings["chain_style"] == "own"
    for name, part in (("sums", sums()), ("parity", parity()), ("graph", graph(style="restated"))):
        alone = hf_cot.evaluate(run, part, max_samples=6)
        for split in ("test_id", "test_ood"):
            of_split = {key: value for key, value in alone.items() if key.startswith(f"eval_{split}_")}
            prefix = f"eval_{split}_{name}_"
            in_mixture = {key.replace(f"_{name}", ""): value for key, value in run.scores.items() if prefix in key}
            assert in_mixture == of_split
            mixed = read(run.folder / f"predictions/{split}_{name}.jsonl")
            assert [row.pop("mixture_part") for row in mixed] == [name] * len(mixed)
            assert mixed == read(alone.folder / f"predictions/{split}.jsonl")
    assert {"eval_test_id_graph_copy_accuracy", "eval_test_ood_sums_3digit_n"} <= run.scores.keys()
    assert run.ask("12 + 34", part="sums") == run.ask(sums()["test_id"][0] | {"question": "12 + 34"})
    with pytest.raises(HfCotError, match="Say which `part`"):
        run.ask("12 + 34")


def test_a_model_that_writes_every_true_chain_scores_1_on_every_part(run, monkeypatch):
    from hf_cot.generation.generator import Continuation

    data = run.chains
    rows = [row for table in data.splits.values() for row in table.to_pylist() if not row["clean_answer"]]
    true = dict(hf_cot.format_cot(row).values() for row in rows)

    def generate(self, prompts, *others):
        return [Continuation([0], False, None, true.get(prompt.text, "")) for prompt in prompts]

    monkeypatch.setattr("hf_cot.generation.local.LocalGenerator.generate", generate)
    sheet = hf_cot.evaluate(run, out="scores").sheet
    tests = [row for row in sheet.rows if row.split.startswith("test") and row.measure.endswith("accuracy")]
    assert {row.value for row in tests} == {1}
    assert {row.split.rpartition("_")[2] for row in tests} == {"sums", "parity", "graph"}


@pytest.mark.parametrize("form", [{"chain_form": "answer_first", "cot_share": 0.5}, {"chain_form": "filler"}])
def test_each_part_is_judged_in_the_runs_form(form, monkeypatch):
    from hf_cot.generation.generator import Continuation

    parts = {"sums": sums(), "graph": graph(style="restated")}
    run = hf_cot.train(hf_cot.mix(parts), out="run", **TINY | form)
    true = {}
    for part in parts.values():
        alone = part.chains.written_for(run.settings | {"chain_style": part.chains.style})
        rows = [row for table in alone.splits.values() for row in table.to_pylist()]
        true |= dict(alone.task.write(row, mode, alone.style) for mode in run.record.modes for row in rows)

    def generate(self, prompts, *others):
        return [Continuation([0], False, None, true[prompt.text]) for prompt in prompts]

    monkeypatch.setattr("hf_cot.generation.local.LocalGenerator.generate", generate)
    sheet = hf_cot.evaluate(run, out="scores").sheet
    assert {row.value for row in sheet.rows if row.measure.endswith("accuracy")} == {1}
    assert ("test_id_sums_direct" in sheet.parts) == ("cot_share" in form)


def test_a_mixture_is_reported_analysed_by_part_and_built_again_if_lost(run, no_pictures):
    assert cli("report", run.folder, "--out", "report").code == 0
    assert Path("report/tables/by-size-test_id_sums-and-test_ood_sums.csv").exists()
    assert "--dataset part:sums or part:parity" in refusal("faithfulness", run.folder)
    result = hf_cot.analyze(run, "circuit", dataset="part:graph", examples=2, split="test_id", out="circuit")
    assert set(result.to_frame()["split"]) == {"test_id"}
    assert "task is state in the style symbols" in refusal("mask", run.folder, "--dataset", "part:parity")
    assert "no mixture will do" in refusal("blame", run.folder, "--dataset", "part:graph")
    lost = run.record.dataset | {"source": run.record.dataset["source"] | {"path": None}}
    assert recorded_dataset(lost, run.folder).fingerprint == run.record.dataset["fingerprint"]


def test_the_commands_on_the_card_build_it_again():
    parts = {"sums": sums(noise_ratio=0.5), "parity": parity()}
    both = hf_cot.mix(parts, weights={"sums": 1, "parity": 2.5}, out="both")
    for line in Path("both/README.md").read_text().splitlines():
        if line.startswith("hf-cot "):
            assert cli(*shlex.split(line)[1:]).code == 0
    assert read(Path("DIR") / MANIFEST) == read(both.folder / MANIFEST)
    assert both.chains.noise["rows"] == sums(noise_ratio=0.5).chains.noise["rows"]
    assert hf_cot.build(datasets.load_dataset("both")).chains.fingerprint == both.chains.fingerprint
    words = "data", "mix", "--part", "sums=sums", "--part", "parity=parity"
    assert "holds the part sums" in refusal(*words, "--out", "sums", "--overwrite")
    assert "NAME=NUMBER" in refusal(*words, "--out", "new", "--weight", "3")


def test_a_question_that_another_part_trains_on_is_not_scored(capsys):
    other = sums(seed=1, train_rows=170)
    both = hf_cot.mix({"few": sums(), "many": other}).chains
    asked = set(sums()["test_id"]["question"])
    new = asked - set(other["train"]["question"])
    assert new < asked
    assert set(both.scored_rows("test_id_few")["question"].to_pylist()) == new
    assert f"{len(asked - new)} questions of test_id_few are trained by another part" in capsys.readouterr().err


def test_repeats_of_a_row_share_their_noise_and_each_part_has_that_of_its_task():
    both = hf_cot.mix({"sums": sums(), "parity": parity()}, weights={"sums": 1, "parity": 2}).chains
    noisy = add_noise(both, 0.5, "steps", 0).splits
    rows = noisy["train"].to_pylist()
    assert len({(row["question"], *row["steps"]) for row in rows}) == 90
    assert {step for row in rows if row["task"] == "state" for step in row["steps"]} == {"0", "1"}
    for name in ("sums", "parity"):
        sample = noisy[f"train_sample_{name}"].to_pylist()
        assert all(row in rows and row["mixture_part"] == name for row in sample)
        assert any(row["clean_answer"] for row in sample)


def test_an_edited_mixture_stays_a_mixture():
    both = hf_cot.mix({"sums": sums(), "parity": parity()})
    short = hf_cot.build(both.filter(lambda row: len(row["question"]) < 10), out="short")
    assert list(short.chains.parts) == ["sums", "parity"]
    assert "test_ood_parity" not in short
    both["train"] = both["train"].select(range(60))
    with pytest.raises(HfCotError, match="No training row of parity"):
        hf_cot.build(both)


class Largest(hf_cot.SymbolTask):
    name = "largest"

    def build(self, settings, rng):
        def row(digits):
            return {"question": " ".join(digits), "steps": [self.rule(digits[:3])], "answer": self.rule(digits)}

        return {split: [row(str(rng.randrange(10**8, 10**9))) for _ in range(20)] for split in ("train", "test")}

    rule = staticmethod(max)


class Smallest(Largest):
    name, rule = "smallest", staticmethod(min)


def test_plug_ins_with_like_prompts_are_refused_until_marked_and_their_code_is_recorded(registry):
    first, second = hf_cot.build(Largest()), hf_cot.build(Smallest(), seed=1)
    with pytest.raises(HfCotError, match="tells a model which is asked"):
        hf_cot.mix({"high": first, "low": second})
    marked = second.map(lambda row: {"question": f"least {row['question']}"})
    both = hf_cot.mix({"high": first, "low": marked})
    hf_cot.train(both, out="run", **TINY)

    class Other(Largest):
        name, rule = "smallest", staticmethod(sorted)

    Other.__qualname__ = "Smallest"
    hf_cot.register_task(Other())
    with pytest.raises(HfCotError, match="its task's code changed"):
        hf_cot.train(both, out="run", **TINY)
    shutil.rmtree("data")
    with pytest.raises(HfCotError, match="moved or changed"):
        hf_cot.evaluate("run")


@pytest.mark.parametrize(
    ("parts", "weights", "message"),
    [
        (lambda: {"a": graph(), "b": graph(seed=1)}, None, "have one answer in a and another in b"),
        (lambda: {"a": sums(), "b": parity(style="words")}, None, "no tokenizer suits all"),
        (lambda: {"a": sums(), "b": sums(style="coupled")}, None, "for all its rows or for none"),
        (lambda: {"a": sums(style="coupled"), "b": parity(style="coupled")}, None, "cannot share coupled positions"),
        (lambda: {"a": sums(), "b": hf_cot.mix({"c": graph(), "d": parity()})}, None, "is a mixture itself"),
        (lambda: {"a": sums()}, None, "two parts or more"),
        (lambda: {"a": sums(), "B c": parity()}, None, "cannot name a part"),
        (lambda: {"a": sums(), "b": parity()}, {"a": 1}, "a weight for each"),
        (lambda: {"a": sums(), "b": parity()}, {"a": 1, "b": 0}, "above 0"),
        (lambda: {"a": sums(), "b": parity()}, {"a": 1, "b": 1e9}, "past the limit"),
    ],
)
def test_parts_that_cannot_share_a_model_are_refused(parts, weights, message):
    with pytest.raises(HfCotError, match=message):
        hf_cot.mix(parts(), weights=weights, out="both")
    assert not Path("both").exists()


def test_parts_of_one_task_share_coupled_positions_and_have_their_own_words():
    parts = {"add": sums(style="coupled"), "times": sums(style="coupled", operation="multiply")}
    run = hf_cot.train(hf_cot.mix(parts), out="run", **TINY)
    assert {"+", "*", "=19"} <= run.tokenizer.get_vocab().keys()
    assert run.ask("12 * 34").output is not None
    with pytest.raises(HfCotError, match="coupled positions of the arithmetic task"):
        hf_cot.evaluate(run, parity())
    with pytest.raises(HfCotError, match="coupled positions of the arithmetic task"):
        hf_cot.train(parity(), init_from=run.folder, out="later", max_steps=1)


def test_a_method_that_draws_its_own_examples_needs_even_sampling_where_there_are_facts(run):
    flags = {"init_from": run.folder, "method": "rejection", "max_steps": 1, "num_generations": 1, "out": "later"}
    flags |= {"per_device_train_batch_size": 8, "eval_strategy": "no", "max_eval_samples": 2, "curve_samples": 2}
    with pytest.raises(HfCotError, match="Set --atomic_share 0"):
        hf_cot.train(**flags)
    assert hf_cot.train(**flags, atomic_share=0, reward="chain").record.finished


def test_a_pretrained_model_takes_parts_in_their_own_styles_and_is_tested_on_another_task(math_folder, text_model):
    both = hf_cot.mix({"maths": math_folder, "sums": sums(style="words", train_rows=8)})
    flags = {"max_steps": 1, "per_device_train_batch_size": 2, "max_new_tokens": 2, "max_eval_samples": 2}
    run = hf_cot.train(both, model_name_or_path=text_model, out="run", eval_strategy="no", **flags)
    assert "eval_test_maths_strict_accuracy" in run.scores
    assert "eval_test_id_sums_strict_accuracy" not in run.scores
    assert run.predictions("test_maths").prompt[0].startswith("Below is an instruction")
    scores = hf_cot.evaluate(run, parity(style="words"), max_samples=2)
    assert read(scores.folder / "predictions/test_id.jsonl")[0]["prompt"].startswith("Question: ")
