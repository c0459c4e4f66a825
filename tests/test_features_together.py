"""Where forms, mixtures, comparisons and audits meet."""

import pytest

import hf_cot
from hf_cot import HfCotError
from hf_cot.data.forms import in_form
from hf_cot.plugins.form import Form
from hf_cot.plugins.registry import TASKS
from hf_cot.tasks.shared.completions import find_parts

pytestmark = pytest.mark.usefixtures("no_pictures")

TINY = {"n_embd": 8, "n_head": 2, "n_layer": 1, "per_device_train_batch_size": 8, "max_steps": 1, "warmup_steps": 0}
TINY |= {"eval_strategy": "no", "max_new_tokens": 2}


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    return hf_cot.build("arithmetic", out=tmp_path_factory.mktemp("sums"), digits=3, train_rows=40, test_rows=4)


@pytest.fixture(scope="module")
def mixed(sums, tmp_path_factory):
    """It has two modes and every second step, and its sums come three times."""
    folder = tmp_path_factory.mktemp("mixed")
    parity = hf_cot.build("state", length=6, train_rows=30, test_rows=4, test_length=8)
    data = hf_cot.mix({"sums": sums, "parity": parity}, weights={"sums": 4, "parity": 1}, out=folder / "data")
    return hf_cot.train(data, out=folder / "run", cot_share=0.5, chain_form="skip", noise_ratio=0.5, **TINY)


def test_runs_with_two_modes_are_compared_mode_by_mode(sums, mixed, tmp_path):
    found = hf_cot.compare(hf_cot.train(sums, out=tmp_path, cot_share=0.5, **TINY), mixed)
    assert [note.partition(", which")[0] for note in found.notes if "test_id" in note and "against" in note] == [
        "The first's test_id is set against the second's test_id_sums",
        "The first's test_id_direct is set against the second's test_id_sums_direct",
    ]
    assert any("in the form full, and the second in skip" in note for note in found.notes)
    modes = hf_cot.compare(*(tmp_path / f"predictions/{name}.jsonl" for name in ("test_id_direct", "test_id")))
    assert not any("on both sides" in note for note in modes.notes)


def test_tests_with_two_names_and_a_few_shared_questions_are_not_paired(sums, mixed, tmp_path):
    def scored(name, rows):
        data = {"train": sums["train"], name: sums["test_id"].select(rows)}
        return hf_cot.evaluate(mixed, hf_cot.build(data, out=tmp_path / name), out=tmp_path / f"of-{name}")

    first = scored("test_one", range(5))
    assert hf_cot.compare(first, scored("test_most", range(2, 8))).rows()[0]["n"] == 3
    with pytest.raises(HfCotError, match="only a few questions"):
        hf_cot.compare(first, scored("test_few", range(4, 8)))


def test_a_part_is_audited_without_its_repeats_and_the_mixture_is_not_replaced(sums, mixed, tmp_path):
    result = hf_cot.analyze(mixed, "audit", dataset="part:sums", out=tmp_path / "audit", cleaned=str(tmp_path / "rows"))
    assert "--noise-ratio" not in (tmp_path / "rows/README.md").read_text()
    assert result.to_frame().sort_values("row")["question"].tolist() == list(sums["train"]["question"])
    assert result["against_record"]["auroc"]["n"] == 40
    assert result["passes"] == pytest.approx(3 * 8 / 150)
    with pytest.raises(HfCotError, match="is the dataset to audit"):
        hf_cot.analyze(mixed, "audit", dataset="part:sums", cleaned=str(mixed.folder.parent / "data"), overwrite=True)


def test_an_audit_is_not_scored_on_steps_that_its_form_skips(sums, mixed, tmp_path):
    def with_one_wrong_step(row, index):
        steps = list(row["steps"])
        steps[index % 2] = "1" if steps[index % 2] == "0" else "0"
        return {"steps": steps, "clean_steps": row["steps"], "clean_answer": row["answer"]}

    rows = {"train": sums["train"].map(with_one_wrong_step, with_indices=True), "test_id": sums["test_id"]}
    result = hf_cot.analyze(mixed, "audit", dataset=hf_cot.build(rows, out=tmp_path / "data"), out=tmp_path / "audit")
    assert (result["against_record"]["recall"]["n"], result["reads_every"]) == (20, 2)


def test_the_answer_is_found_after_filler_for_steps_of_several_words():
    task = in_form(TASKS.get("math"), Form("filler"))
    row = {"task": "math", "question": "How many?", "steps": ["She has 3 pens.", "So 3+4=7."], "answer": "7"}
    completion = task.write(row, "cot", "alpaca")[1]
    [(number, start, end)] = find_parts(task, row, "cot", "alpaca", completion)
    assert (number, completion[start:end]) == (3, "7")


@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_only_a_direct_run_is_set_against_a_direct_mode(sums, mixed, tmp_path, reasoning):
    splits = set(
        hf_cot.compare(hf_cot.train(sums, out=tmp_path, reasoning=reasoning, **TINY), mixed).to_frame()["split"]
    )
    assert "test_id_sums" in splits
    assert ("test_id_sums_direct" in splits) == (reasoning == "direct")


def test_seeds_that_each_train_on_the_audit_of_their_own_seed_are_one_arm(sums, tmp_path):
    first, second = [], []
    for seed in (0, 1):
        first.append(hf_cot.train(sums, out=tmp_path / f"noisy{seed}", seed=seed, **TINY))
        cut = hf_cot.analyze(first[-1], "audit").to_frame()["suspicion"][5 + 5 * seed]
        hf_cot.analyze(first[-1], "audit", cut=float(cut), cleaned=str(cleaned := first[-1].folder / "cleaned"))
        second.append(hf_cot.train(cleaned, out=tmp_path / f"audited{seed}", seed=seed, **TINY))
    assert second[0].record.train_rows != second[1].record.train_rows
    assert {row["seeds"] for row in hf_cot.compare(first, second).rows()} == {2}
    with pytest.raises(HfCotError, match="differ in the dataset"):
        hf_cot.compare(first, [first[0], second[1]])
