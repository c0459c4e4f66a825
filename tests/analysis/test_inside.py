"""Heads, edges and probes of a run."""

from statistics import fmean

import numpy as np
import pytest

import hf_cot
from hf_cot.analysis.heads import HeadSettings
from hf_cot.analysis.heads.finder import find_heads
from hf_cot.analysis.shared.pairs import Pair, differing_pairs
from hf_cot.evaluation.intervals import ratio_of_means
from hf_cot.interp.tracer import Tracer
from tests.support import cli, refusal

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_head_is_named_only_if_it_reads_and_the_splits_are_compared(trained, tmp_path):
    run = hf_cot.load_run(trained / "cot")
    found = hf_cot.analyze(run, "heads", examples=60, out=tmp_path)
    for split in ("test_id", "test_ood"):
        carried = [{piece for head in stage["heads"] for piece in head["carries"]} for stage in found["splits"][split]]
        assert carried[0] == {"e1", "r1"}
        assert {"r2"} <= carried[1] <= {"r2", "e2"}
    for overlap, *stages in zip(found["overlap"], *found["splits"].values(), strict=True):
        first, second = (set(stage["named"]) for stage in stages)
        assert overlap["overlap"] == len(first & second) / len(first | second) > 0.5

    named = found["splits"]["test_id"][0]["named"][0]
    layer, head = map(int, named.split("."))
    run.model.transformer.h[layer].attn.c_proj.weight.data[16 * head : 16 * head + 16] = 0
    [stage, _] = find_heads(run, HeadSettings(("test_id",), examples=60, min_accuracy=0))["splits"]["test_id"]
    assert named not in stage["named"]
    assert stage["heads"][4 * layer + head]["effect"]["share"] == pytest.approx(0, abs=1e-4)


def test_a_stage_that_is_seldom_right_has_no_heads_and_no_overlap(trained, tmp_path):
    found = hf_cot.analyze(trained / "direct", "heads", examples=20, out=tmp_path)
    assert "right on only" in found["splits"]["test_ood"][0]["reason"]
    assert (found["overlap"][0]["overlap"], found["overlap"][0]["correlation"]) == (None, None)


def test_a_pair_runs_up_to_the_first_token_that_a_donor_changes(trained):
    run = hf_cot.load_run(trained / "cot")
    rows = run.predictions("test_id").query("correct")
    first, other = rows.iloc[0], rows[rows["output"].str.split().str[0] != rows.iloc[0]["steps"][0]].iloc[0]
    row, target, donor, rival = (
        run.tokenizer(each[key])["input_ids"] for each in (first, other) for key in ("prompt", "output")
    )
    pairs = differing_pairs(Tracer(run.model), [(row, [row, donor], target), (row, [row], target), (row, [], target)])
    assert pairs == [Pair(row, donor, target[0], rival[0])]


def test_the_interval_of_a_ratio_of_means_covers_it_95_times_in_100():
    rng = np.random.default_rng(0)
    wholes = rng.gamma(3, size=(1000, 150))
    found = [ratio_of_means((0.3 * each + rng.normal(size=150)).tolist(), each.tolist()) for each in wholes]
    assert fmean(each["low"] <= 0.3 <= each["high"] for each in found) == pytest.approx(0.95, abs=0.02)


def test_the_circuit_of_edges_from_id_answers_ood_and_random_edges_do_not(trained, tmp_path):
    found = hf_cot.analyze(trained / "cot", "edges", examples=50, out=tmp_path)
    assert found["edges"] == 110
    for stage in found["stages"]:
        at = stage["sizes"].index(stage["size"])
        alone, (none, *_, whole) = (
            {split: curve[at]["share"] for split, curve in stage["curves"].items()},
            stage["curves"]["test_ood"],
        )
        assert len(stage["circuit"]) <= stage["size"] < 70
        assert alone["random edges"] < 0.3 < 0.6 < alone["test_ood"]
        assert none["share"] < 0.1 < 0.8 < whole["share"]


def test_a_probe_reads_a_step_only_where_it_can_be_known(trained, tmp_path):
    found = hf_cot.analyze(trained / "cot", "probe", train_examples=900, layer_step=2, out=tmp_path).to_frame()
    cells = found.query("split == 'test_id'").set_index(["measure", "at", "layer"])["value"]
    assert cells["probe_accuracy", "r2", 2] > 0.9
    assert cells["probe_accuracy", "e2", 0] > 0.95  # it is the input there
    assert cells["probe_accuracy", "r2", 0] < 0.15
    assert max(cells["control_accuracy"].max(), cells["untrained_accuracy", "r2", 2]) < 0.15
    assert cells["lens_accuracy", "r2", 2] == pytest.approx(
        hf_cot.load_run(trained / "cot").scores["eval_test_id_hop1_accuracy"], abs=0.05
    )


def test_a_probe_finds_no_bridge_in_a_model_that_has_learnt_nothing(trained, tmp_path):
    flags = {"n_layer": 1, "max_steps": 1, "learning_rate": 1e-12, "eval_strategy": "no", "max_eval_samples": 1}
    run = hf_cot.train(trained / "data", out=tmp_path, reasoning="direct", **flags)
    assert hf_cot.analyze(run, "probe", split="test_id").to_frame().query("n > 20")["value"].max() < 0.12


def test_each_runs_on_a_task_with_no_graph_and_is_a_section_of_the_report(math_folder, text_model, tmp_path):
    data = hf_cot.build("arithmetic", out=tmp_path / "data", digits=2, test_digits=[3], train_rows=900, test_rows=50)
    flags = {
        "n_embd": 16,
        "max_steps": 60,
        "per_device_train_batch_size": 32,
        "eval_strategy": "no",
        "max_eval_samples": 4,
    }
    run = hf_cot.train(data, out=tmp_path / "run", learning_rate=0.02, warmup_steps=2, **flags)
    for words in (
        ("heads", "--min-accuracy", 0),
        ("edges", "--steps", 1),
        ("probe", "--layer-step", 2, "--train-examples", 20),
    ):
        outcome = cli(*words, run.folder, "--examples", 4)
        assert outcome.code == 0, outcome.err
    assert "test_ood has a size that no training row" in outcome.out
    assert cli("report", run.folder).code == 0
    page = (run.folder / "report/report.html").read_text()
    assert all(f">{title}</h2>" in page for title in ("Heads", "Edges", "Probes"))
    hf_cot.train(math_folder, out=tmp_path / "maths", model_name_or_path=text_model, max_steps=1, max_new_tokens=1)
    assert "`probe` needs steps that have one right value" in refusal("probe", tmp_path / "maths")
