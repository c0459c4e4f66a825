import re
from collections import defaultdict
from itertools import groupby
from random import Random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_cot
from hf_cot import HfCotError
from hf_cot.data.noise import add_noise
from hf_cot.evaluation.noisy_labels import noisy_label_scores
from hf_cot.evaluation.wrong_step import first_wrong_step
from hf_cot.hub.model_card import model_card
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, read, refusal, train, train_words

CLEAN = build_composition(CompositionSettings(30, 6, 5, 0.2, ratio=(2.0,)))
NOISE = ["--noise-ratio", "0.2", "--noise-target", "both", "--noise-carried"]


def chains(data, *splits):
    return {row["question"]: row for name in splits for row in data.splits[name].to_pylist() if row["steps"]}


def shares(data):
    return [counts["wrong"] / counts["chains"] for counts in data.noise["splits"].values()]


def looped_shares(first_hops, degree, ratio, test_share):
    """Of wrong training and test chains, from a plain loop in which the bridge's variable is overwritten."""
    rng, trained, tested = Random(0), [], []
    for _ in range(first_hops):
        bridge = "true"
        for _ in range(degree):
            is_test = rng.random() < test_share
            if not is_test and rng.random() < ratio:
                bridge = "wrong"
            (tested if is_test else trained).append(bridge == "wrong")
    return [fmean(trained), fmean(tested)]


@pytest.fixture(scope="module")
def wide_graph():
    return build_composition(CompositionSettings(150, 30, 20, 0.05, ratio=(3.0,)))


@pytest.mark.parametrize(("ratio", "of_the_paper"), [(0.05, (0.39, 0.36)), (0.4, (0.93, 0.88))])
def test_the_shares_of_wrong_rows_are_those_of_a_plain_loop_and_of_the_closed_form(wide_graph, ratio, of_the_paper):
    def closed_form(chance):
        """A test chain is wrong after a hit on any chain before it, and a training chain by its own hit too."""
        test_right = (1 - (1 - chance) ** 20) / (20 * chance)
        return [1 - (1 - ratio) * test_right, 1 - test_right]

    assert closed_form(ratio) == pytest.approx(of_the_paper, abs=0.006)
    test_share = wide_graph.sizes["test_id"] / (150 * 20 * 20)
    found = shares(add_noise(wide_graph, ratio, "steps", 0, carried=True))
    assert found == pytest.approx(closed_form(ratio * (1 - test_share)), abs=0.025)
    assert found == pytest.approx(looped_shares(20_000, 20, ratio, test_share), abs=0.025)


@settings(max_examples=15)
@given(st.floats(0.05, 1), st.integers(0, 100))
def test_only_bridges_are_carried_on_and_only_into_the_id_test(ratio, seed):
    steps, both, more = (
        add_noise(CLEAN, chance, target, seed, carried=True)
        for chance, target in ((ratio, "steps"), (ratio, "both"), (min(1, 2 * ratio), "steps"))
    )
    assert all(both.splits[name] == CLEAN.splits[name] for name in ("atomic_id", "test_ood", "test_mixed"))
    assert both.splits["test_id"] == steps.splits["test_id"]
    trained = chains(both, "train")
    assert all(row == trained[question] for question, row in chains(both, "train_sample").items())
    rows = (chains(data, "train", "test_id").values() for data in (CLEAN, steps, both, more))
    for true, with_step, with_both, with_more in zip(*rows, strict=True):
        assert (with_step["steps"], with_step["answer"]) == (with_both["steps"], true["answer"])
        if with_step["steps"] == true["steps"]:
            assert with_step == with_both == true
        else:
            assert (with_both["clean_steps"], with_both["clean_answer"]) == (true["steps"], true["answer"])
            assert with_more["steps"] != true["steps"]
    for name, counts in both.noise["splits"].items():
        rows = chains(both, name).values()
        assert counts == {"chains": len(rows), "wrong": sum(row["steps"] != row["entities"][1:2] for row in rows)}


def test_a_wrong_bridge_stays_until_the_next_hit_in_one_order_for_each_true_bridge():
    """With `both`, a wrong answer marks a hit. Nearly every chain is in some split, so the order can be found."""
    whole = build_composition(CompositionSettings(400, 5, 4, 0.05, ratio=(3.3,)))
    noisy, by_first_hop = add_noise(whole, 0.3, "both", 1, carried=True), defaultdict(list)
    for row in chains(noisy, "train", "test_id").values():
        by_first_hop[*row["entities"][:2], row["relations"][0]].append(row)
    comes_before, carried = set(), 0
    for (_, bridge, _), rows in by_first_hop.items():
        right, wrong = ([row for row in rows if (row["steps"] == [bridge]) == kind] for kind in (True, False))
        comes_before |= {(bridge, one["relations"][1], other["relations"][1]) for one in right for other in wrong}
        for _, run in groupby(sorted(wrong, key=lambda row: row["steps"]), key=lambda row: row["steps"]):
            hits = [row["answer"] != row["clean_answer"] for row in run]
            assert any(hits) or len(rows) < 4
            carried += hits.count(False)
    assert carried > 1000
    assert not any((bridge, later, earlier) in comes_before for bridge, earlier, later in comes_before)
    assert 0.4 < fmean(earlier < later for _, earlier, later in comes_before) < 0.6


def test_a_chain_has_the_same_noise_at_any_lambda_and_another_with_another_seed():
    fewer = build_composition(CompositionSettings(30, 6, 5, 0.2, ratio=(1.0,)))
    one, other, reseeded = (
        chains(add_noise(data, 0.2, "both", seed, carried=True), "train", "test_id")
        for data, seed in ((CLEAN, 1), (fewer, 1), (CLEAN, 2))
    )
    shared = one.keys() & other.keys()
    assert len(shared) > 100
    assert all(one[question] == other[question] for question in shared)
    assert one != reseeded


def test_carried_noise_is_refused_where_it_has_no_meaning(math_folder, text_model, tmp_path):
    longer = build_composition(CompositionSettings(30, 6, 5, 0.2, ratio=(1.0,), test_hops=(2, 3)))
    with pytest.raises(HfCotError, match="two hops"):
        add_noise(longer, 0.1, "steps", 0, carried=True)
    with pytest.raises(HfCotError, match="no setting of arithmetic"):
        hf_cot.build("arithmetic", noise_ratio=0.1, noise_carried=True)
    data = ["data", "composition", "--out", tmp_path / "data", *SMALL_GRAPH, "--noise-ratio", "0.1"]
    assert "noise in the answer has none" in refusal(*data, "--noise-carried", "--noise-target", "answer")
    assert cli(*data).code == 0
    for flags, fault in {
        f"--model_name_or_path {text_model} --dataset_name {math_folder} --noise_ratio 0.1": "math task has no carried",
        "--noise_ratio 0.1 --noise_target answer": "noise in the answer has none",
        f"--dataset_name {tmp_path}/data": "has its own noise",
        "--noise_ratio 0.1 --cot_share 0.5": "takes no --chain_form or --cot_share",
    }.items():
        assert fault in refusal(*train_words(tmp_path / "run", f"{flags} --noise_carried"))


@pytest.mark.usefixtures("no_pictures")
def test_every_place_that_shows_a_score_says_that_the_labels_are_corrupted(graph_folder, tmp_path):
    built = cli("data", "composition", "--out", tmp_path / "data", *SMALL_GRAPH, *NOISE)
    manifest, folder = read(tmp_path / "data/hf_cot_dataset.json"), tmp_path / "run"
    wrong, rows = (manifest["noise"]["splits"]["test_id"][key] for key in ("wrong", "chains"))
    flags = f"{TINY_MODEL} --max_eval_samples 300 --max_steps 4 --eval_strategy no"
    noise = "--noise_ratio 0.2 --noise_target both --noise_carried"
    trained = train(folder, f"{flags} {noise} --dataset_name {graph_folder}")
    run = hf_cot.load_run(folder)
    assert run.chains.fingerprint == manifest["fingerprint"]
    cards = (tmp_path / "data/README.md").read_text(), model_card(run.record, "owner/run", False)
    assert all("--noise-carried" in card for card in cards)
    for text in (built.out, trained.err, *cards):
        assert re.search(rf"{wrong} of {rows} chains of test_id .* against these corrupted labels", text)
    assert cli("report", folder).code == 0
    page = (folder / "report/report.html").read_text()
    for text in (trained.out, cards[1], page):
        assert f"test_id: {wrong} of {rows} rows have a step that noise corrupted" in text
    assert "ours, with carried noise" in page
    assert "On test_id, the second's whole chains" in " ".join((same := hf_cot.compare(folder, folder)).notes)
    assert "true_chain_accuracy" in set(same.to_frame()["measure"])

    scores, predictions = read(folder / "eval_results.json"), read(folder / "predictions/test_id.jsonl")
    written = [[*row["predicted_steps"], row["predicted_answer"]] for row in predictions]
    for key, data in (("chain", run.chains), ("true_chain", CLEAN)):
        labels = [[*row["steps"], row["answer"]] for row in chains(data, "test_id").values()]
        assert scores[f"eval_test_id_{key}_accuracy"] == pytest.approx(fmean(map(list.__eq__, written, labels)))
    said = {
        wrong.fault
        for row in predictions
        if (wrong := first_wrong_step(CLEAN.task, row | {"predicted_steps": ["?"], "cut_off": False}))
    }
    assert {fault.partition(":")[0] for fault in said} == {
        "differs from the true one",
        "differs from the label, which noise corrupted",
    }
    assert [key for key in scores if "noisy_labels" in key] == ["eval_test_id_noisy_labels"]


def test_true_chains_are_counted_against_the_truth():
    rows = list(chains(add_noise(CLEAN, 0.3, "steps", 0, carried=True), "test_id").values())
    copies = [{"predicted_steps": row["steps"], "predicted_answer": row["answer"]} for row in rows]
    true_chains, noisy = noisy_label_scores("test_id", rows, copies)
    assert 0 < true_chains.value == pytest.approx(1 - noisy.value / len(rows))
    assert noisy_label_scores("train_sample", rows, copies) == []
