"""`compare` on files, on released runs and on a sweep, and that sweep's baseline."""

import csv
import json
import re
import shutil
import subprocess
import sys
from itertools import combinations, count

import numpy as np
import pytest

import hf_cot
from hf_cot import HfCotError
from hf_cot.evaluation.comparisons.baseline import baseline_for
from hf_cot.evaluation.comparisons.estimator import paired_estimate
from hf_cot.sweeps.grid import read_sweep
from tests.support import REPOSITORY, cli, jobs_in_this_process, read, refusal, snapshot

pytestmark = pytest.mark.usefixtures("no_pictures")

RELEASED = REPOSITORY / "tests/released"
COLUMNS = ["split", "measure", "first", "second", "difference", "low", "high", "p", "n", "seeds"]
SWEEP = """
data: {entities: 6, relations: 5, out_degree: 5, ood_fraction: 0.3, ratio: 1, hops: [2, 3]}
train: {n_embd: 16, max_steps: 12, per_device_train_batch_size: 32, warmup_steps: 0, eval_strategy: "no",
        max_eval_samples: 30}
variants:
  cot: {}
  direct: {reasoning: direct}
  <b>$x$: {learning_rate: 0.02}
evaluate: {samples: 4}
seeds: [0, 1]
"""


@pytest.fixture
def saved(tmp_path):
    numbers = count()

    def save(rows):
        path = tmp_path / f"outputs{next(numbers)}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return save


def judged(right, numbers):
    return [{"question": f"Who is {n}?", "answer": f"Ann {n}", "correct": n in right} for n in numbers]


def row_of(found, split, measure="accuracy"):
    [row] = [row for row in found.rows() if (row["split"], row["measure"]) == (split, measure)]
    return row


def says(found, words):
    return any(words in note for note in found.notes)


def test_files_of_any_task_are_paired_by_question_and_what_is_left_out_is_said(saved):
    found = hf_cot.compare(saved(judged(range(22), range(51))), saved(judged(range(2, 34), range(49, -1, -1))))
    frame = found.to_frame()
    assert list(frame) == COLUMNS
    assert frame[["first", "second", "difference", "low", "high", "n", "seeds"]].values.tolist() == [
        pytest.approx([0.44, 0.64, 0.2, 0.0562, 0.3292, 50, 1], abs=1e-4)
    ]
    assert says(found, "1 more of the first and 0 of the second are left out")
    assert says(found, "one seed, which cannot show")
    assert "<img" in found._repr_html_()


def test_a_list_of_files_is_seeds_and_seeds_that_disagree_undo_a_difference(saved):
    first = [saved(judged(range(right), range(200))) for right in (60, 100, 140)]
    second = [saved(judged(range(right), range(200))) for right in (150, 90, 120)]
    assert row_of(hf_cot.compare(first[0], second[0]), "test")["p"] < 1e-4
    found = hf_cot.compare(first, second)
    row = row_of(found, "test")
    assert (row["difference"], row["seeds"], found.notes) == (pytest.approx(0.1), 3, [])
    assert row["low"] < 0 < row["p"] - 0.05
    assert says(hf_cot.compare(first, second[0]), "The second has one seed")


def test_repeated_rows_add_no_certainty(saved):
    first, second = judged(range(5), range(10)), judged(range(8), range(10))
    once, often = hf_cot.compare(saved(first), saved(second)), hf_cot.compare(saved(first * 32), saved(second * 4))
    assert row_of(often, "test") == row_of(once, "test")


def test_samples_give_pass_at_k_the_crossing_and_who_solves_what(saved, tmp_path):
    def samples(counts):
        return [row for n, right in enumerate(counts) for at in range(8) for row in judged([n] * (at < right), [n])]

    # The second always solves 100 questions. The first sometimes solves 160, of which 90 are among those.
    broad, sharp = [1] * 90 + [0] * 10 + [2] * 70 + [0] * 30, [8] * 100 + [0] * 100
    files = saved(samples(broad)), saved(samples(sharp))
    found = hf_cot.compare(*files)

    def by_brute_force(counts, k):
        return np.mean([[min(drawn) < right for drawn in combinations(range(8), k)] for right in counts])

    for k in (1, 2, 4, 8):
        row = row_of(found, "test", f"pass_at_{k}")
        assert (row["first"], row["second"]) == pytest.approx((by_brute_force(broad, k), by_brute_force(sharp, k)))
    crossing = next(k for k in range(1, 9) if by_brute_force(broad, k) > by_brute_force(sharp, k))
    assert found.sampled == [
        {"split": "test", "samples": 8, "both": 90, "only_first": 70, "only_second": 10, "neither": 30}
        | {"crossings": [{"k": crossing, "ahead": "first"}], "crossing_is_shown": True}
    ]
    outcome = cli("compare", *files, "--questions", tmp_path / "questions.jsonl")
    assert f"first leads from k = {crossing}" in outcome.out
    only_second = [row["question"] for row in read(tmp_path / "questions.jsonl") if row["solved_by"] == "only_second"]
    assert only_second == [f"Who is {n}?" for n in range(90, 100)]
    assert "there already" in refusal("compare", *files, "--questions", files[0])


def test_files_without_verdicts_are_judged_as_score_judges_them(saved):
    first, second = (
        saved({"problem": f"{n} + 1?", "text": f"So {n + (n < right)}.", "answer": n + 1} for n in range(30))
        for right in (10, 20)
    )
    scored = json.loads(cli("score", first, second, "--output-column", "text", "--json").out)["difference"]
    outcome = cli("compare", first, second, "--output-column", "text", "--json")
    rows = {row["measure"]: row for row in json.loads(outcome.out)["differences"]}
    assert (rows["accuracy"]["difference"], rows["strict_accuracy"]["second"]) == (pytest.approx(1 / 3), 0)
    assert [rows["accuracy"][key] for key in ("low", "high", "p")] == [
        scored[f"flexible_{key}"] for key in ("low", "high", "p")
    ]
    assert "rules of the math task" in outcome.err


def test_sides_that_cannot_be_compared_are_refused(saved, tmp_path):
    one, run = saved(judged([1], range(3))), RELEASED / "fdb63a0/methods/plain"
    assert "no question in common" in refusal("compare", one, saved(judged([], range(3, 6))))
    assert "no question in common" in refusal("compare", run, RELEASED / "fdb63a0/methods/coupled")
    assert "gold answers are Ann 0 and Bob" in refusal("compare", one, saved([judged([], [0])[0] | {"answer": "Bob"}]))
    assert "Write true or false" in refusal("compare", one, saved([{"question": "Who?", "correct": 0.5}]))
    assert "fits several splits" in refusal("compare", run, saved([{"correct": True}] * 8))
    assert "no rows" in refusal("compare", one, saved([]))
    assert "There is no run" in refusal("compare", one, tmp_path / "nothing-*")
    assert "no folder of them" in refusal("compare", one, tmp_path)
    assert "is a checkpoint" in refusal("compare", run, RELEASED / "4e20aa2/finished/checkpoint-4")
    assert "no final scores" in refusal("compare", run, RELEASED / "fdb63a0/unfinished/cot")
    unjudged = saved([{"question": "e1 r1 r2", "output": "e5 e3", "answer": "e3"}])
    assert "the composition task judges no file" in refusal("compare", unjudged, run)
    with pytest.raises(HfCotError, match="two seeds"):
        hf_cot.compare([one, shutil.copy(one, tmp_path / "copy.jsonl")], one)
    with pytest.raises(HfCotError, match="not a int"):
        hf_cot.compare(one, 3)


def assert_means_are_the_saved_scores(found, first, second):
    for row in found.rows():
        key = f"eval_{row['split']}_{row['measure']}"
        means = [np.mean([read(folder / "eval_results.json")[key] for folder in side]) for side in (first, second)]
        assert [row["first"], row["second"], row["difference"]] == pytest.approx([*means, means[1] - means[0]]), key


def test_released_runs_compare_though_their_predictions_have_no_ids(saved):
    seeds, run = sorted((RELEASED / "4e20aa2/sweep/runs").glob("*")), RELEASED / "4e20aa2/finished"
    found = hf_cot.compare(RELEASED / "4e20aa2/sweep", seeds[0])
    assert_means_are_the_saved_scores(found, seeds, seeds[:1])
    assert says(found, "on both sides")
    assert says(hf_cot.compare(run, next(run.glob("evaluations/*"))), "only 1 questions are shared")
    sampled = next(RELEASED.glob("fdb63a0/methods/plain/evaluations/*samples*"))
    assert_means_are_the_saved_scores(found := hf_cot.compare(sampled, sampled), [sampled], [sampled])
    assert row_of(found, "test_ood", "chain_pass_at_4")["p"] == 1
    untuned = next(RELEASED.glob("fdb63a0/sweep/untuned/*"))
    raw = saved(
        {name: row[name] for name in ("question", "answer")} | {"output": f"#### {row['answer']}"}
        for row in read(untuned / "predictions/test.jsonl")
    )
    assert row_of(hf_cot.compare(untuned, raw), "test", "strict_accuracy")["difference"] == 1


def sweep(folder, text):
    (folder / "sweep.yaml").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)
        return cli("sweep", folder / "sweep.yaml", "--out", folder / "out")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    outcome = sweep(folder := tmp_path_factory.mktemp("swept"), SWEEP)
    assert outcome.code == 0, outcome.err
    return folder / "out"


def arm(swept, name):
    return sorted(swept.glob(f"runs/variant={name},*"))


def test_runs_are_compared_on_every_split_group_and_measure_that_both_have(swept):
    cot, direct = arm(swept, "cot"), arm(swept, "direct")
    found = hf_cot.compare(list(map(hf_cot.load_run, direct)), swept / "runs/variant=cot,*")
    assert_means_are_the_saved_scores(found, direct, cot)
    keys = {key for key in read(direct[0] / "eval_results.json") if key.endswith("accuracy")}
    assert {f"eval_{row['split']}_{row['measure']}" for row in found.rows()} == keys > {"eval_test_id_3hop_accuracy"}
    assert found.notes == []
    right = [
        np.array([[row["correct"] for row in read(run / "predictions/test_id.jsonl")] for run in side], float)
        for side in (direct, cot)
    ]
    assert right[0].any() or right[1].any()
    assert row_of(found, "test_id").items() >= paired_estimate(*right)._asdict().items()


def test_evaluations_are_compared_with_their_hops_votes_and_samples(swept):
    first, second = ([next(run.glob("evaluations/*")) for run in arm(swept, name)] for name in ("cot", "_b*"))
    found = hf_cot.compare(first, second)
    assert_means_are_the_saved_scores(found, first, second)
    assert {"hop3_accuracy", "majority_accuracy", "pass_at_4", "chain_pass_at_2"} <= set(found.to_frame()["measure"])
    assert row_of(found, "test_id", "hop3_accuracy")["n"] == row_of(found, "test_id_3hop")["n"]
    assert set(found.questions()["solved_by"]) <= {"both", "only_first", "only_second", "neither"}
    assert says(hf_cot.compare(first, arm(swept, "direct")), "no pass@k")


def test_a_split_under_another_name_is_found_by_its_questions(swept, tmp_path):
    [first, _], [second, _] = arm(swept, "cot"), arm(swept, "direct")
    renamed = shutil.copytree(second, tmp_path / "run")
    (renamed / "predictions/test_id.jsonl").rename(renamed / "predictions/test_id_graph.jsonl")
    scores = renamed / "eval_scores.json"
    scores.write_text(scores.read_text().replace('"test_id"', '"test_id_graph"'))
    expected = row_of(hf_cot.compare(first, second), "test_id")
    assert row_of(hf_cot.compare(first, renamed), "test_id_graph") == expected | {"split": "test_id_graph"}
    for file in (second / "predictions/test_id.jsonl", shutil.copy(second / "predictions/test_id.jsonl", tmp_path)):
        assert row_of(hf_cot.compare(first, file), "test_id") == expected
    assert "no question in common" in refusal(
        "compare", *(first / f"predictions/{name}.jsonl" for name in ("test_id", "train_sample"))
    )
    (renamed / "predictions/test_ood.jsonl").write_text("")
    assert "do not give its scores" in refusal("compare", first, renamed)


def test_a_side_must_be_distinct_seeds_of_one_arm(swept, tmp_path):
    cot, direct = arm(swept, "cot"), arm(swept, "direct")
    assert re.search("several arms, which differ in .*reasoning", refusal("compare", swept, cot[0]))
    retrained = shutil.copytree(cot[0], tmp_path / "again")
    (retrained / "hf_cot_run.json").write_text(json.dumps(read(retrained / "hf_cot_run.json") | {"id": "other"}))
    for side, words in (([cot[0], cot[0]], "same run"), ([cot[0], retrained], "same settings and seed")):
        with pytest.raises(HfCotError, match=words):
            hf_cot.compare(side, direct)


def test_seeds_that_were_made_from_one_run_are_paired_in_any_order_and_after_a_move(swept, tmp_path):
    def right(side):
        return np.array([[row["correct"] for row in read(run / "predictions/test_id.jsonl")] for run in side], float)

    def made_from(starts, name, flag):
        """Copies of another arm, whose records say that each was made from one of the starts."""
        runs = [shutil.copytree(run, tmp_path / f"study/{name}{at}") for at, run in enumerate(arm(swept, "_b*"))]
        for run, start in zip(runs, starts, strict=True):
            record = read(run / "hf_cot_run.json") | {"id": run.name}
            record["settings"][flag] = str(start)
            record["dataset"]["method_flags"] = ["teacher"] * (flag == "teacher")
            (run / "hf_cot_run.json").write_text(json.dumps(record))
        return runs

    starts = [shutil.copytree(run, tmp_path / "study" / run.name) for run in arm(swept, "cot")]
    children, students = made_from(starts, "child", "init_from"), made_from(starts, "student", "teacher")
    grandchildren = made_from(children, "grandchild", "init_from")
    expected = paired_estimate(right(starts), right(children), by_seed=True)._asdict()
    assert expected != paired_estimate(right(starts), right(children))._asdict()
    for later in (children, students, grandchildren):
        found = hf_cot.compare(starts, later[::-1])
        assert [seed.place for seed in found.arms[1].seeds] == later
        assert row_of(found, "test_id").items() >= expected.items()
    assert not hf_cot.compare(starts, arm(swept, "direct")).seeds_are_paired
    assert not hf_cot.compare(starts, made_from(starts[:1] * 2, "of_one", "init_from")).seeds_are_paired
    moved = (tmp_path / "study").rename(tmp_path / "moved")
    assert "seeds are paired" in cli("compare", moved / "child*", moved / "student*").out


def test_the_same_models_on_both_sides_get_no_width_from_their_seeds(saved):
    seeds = [saved(judged(range(right), range(200))) for right in (60, 100, 140)]
    row = row_of(hf_cot.compare(seeds, seeds[::-1]), "test")
    assert (row["difference"], row["low"], row["high"]) == pytest.approx((0, 0, 0), abs=0.011)
    found = hf_cot.compare(seeds, seeds[:2])
    assert (found.seeds_are_paired, says(found, "not each has one partner")) == (False, True)


def table(report, name):
    with (report / f"tables/{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_baseline_added_to_a_finished_sweep_trains_nothing_and_corrects_for_the_arms(swept):
    before = snapshot(swept / "runs")
    outcome = sweep(swept.parent, SWEEP + "baseline: direct")
    assert (outcome.code, snapshot(swept / "runs")) == (0, before), outcome.err
    rows = table(swept / "report", "differences-results")
    assert {row["setting"] for row in rows} == {
        f"{name}{more}" for name in ("cot", "<b>$x$") for more in ("", ", 30rows, 4samples, temperature_1")
    }
    alone = row_of(hf_cot.compare(arm(swept, "direct"), arm(swept, "cot")), "test_id")
    [row] = [
        row for row in table(swept / "report", "differences") if (row["setting"], row["split"]) == ("cot", "test_id")
    ]
    assert (float(row["difference"]), float(row["p"])) == pytest.approx((alone["difference"], min(1, 2 * alone["p"])))
    assert float(row["95% interval low"]) < alone["low"] < alone["high"] < float(row["95% interval high"])
    assert len(table(swept / "report", "solved")) == 2 * 3
    page = (swept / "report/report.html").read_text()
    assert ("<b>" in page, str(swept) in page, "correction for 2 arms" in page) == (False, False, True)


def test_a_report_takes_a_baseline_and_neither_it_nor_compare_imports_torch(swept, tmp_path):
    for run in (*arm(swept, "cot")[:1], *arm(swept, "direct")[:1]):
        shutil.copytree(run, tmp_path / "runs" / run.name.partition(",")[0].removeprefix("variant="))
    assert "Choose from cot, direct" in refusal("report", tmp_path / "runs", "--baseline", "none")
    assert cli("report", tmp_path / "runs", "--baseline", "direct").code == 0
    assert "one seed" in table(tmp_path / "runs/report", "differences-notes")[0]["note"]
    code = "import sys, hf_cot; hf_cot.compare(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "runs/cot", tmp_path / "runs/direct"], check=True)


def test_an_arm_on_other_questions_than_its_baseline_is_refused_before_training(tmp_path):
    text = SWEEP + "grid: {data.seed: [0, 1]}\nbaseline: {data.seed: 0}"
    outcome = sweep(tmp_path, text)
    assert (outcome.code, "other questions than its baseline" in outcome.err) == (1, True)
    assert not (tmp_path / "out/runs").exists()


GRID = """
grid: {command: [composition, comparison], reasoning: [cot, direct]}
variants: {plain: {}, deep: {grid: {n_layer: [4, 8]}}}
"""


def planned(tmp_path, text):
    (tmp_path / "sweep.yaml").write_text(text)
    return read_sweep(tmp_path / "sweep.yaml")


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("direct", "deep comparison direct 8"),
        ("plain", "plain comparison cot"),
        ("{variant: plain, reasoning: direct}", "plain comparison direct"),
        ("{variant: deep, n-layer: 4}", "deep comparison cot 4"),
    ],
)
def test_an_arms_baseline_shares_its_other_settings(tmp_path, baseline, expected):
    found = planned(tmp_path, f"{GRID}baseline: {baseline}")
    place = {"variant": "deep", "command": "comparison", "reasoning": "cot", "n_layer": "8"}
    assert " ".join(baseline_for(place, found.baseline, [run.cell for run in found.runs]).values()) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GRID + "baseline: none", "no variant"),
        (GRID + "baseline: {dropout: 0}", "no axis"),
        (GRID + "baseline: {reasoning: no}", "Choose from cot, direct"),
        (GRID + "baseline: deep", "other settings of plain"),
        (GRID + "baseline: {variant: plain, n_layer: 4}", "No arm has all"),
        (GRID + "baseline: [plain]", "takes a variant's name"),
        ("grid: {n_layer: [2, 4], n_head: [2, 4]}\nbaseline: 2", "Write n_layer=2"),
        ("seeds: [0, 1]\nbaseline: cot", "needs another arm"),
    ],
)
def test_a_baseline_that_names_no_one_arm_is_refused(tmp_path, text, words):
    with pytest.raises(HfCotError, match=words):
        planned(tmp_path, text)
