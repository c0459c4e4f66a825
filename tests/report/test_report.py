import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from hf_cot.figures.curves import learning_curves
from hf_cot.paper import graphs
from hf_cot.store.runs import RunRecord
from tests.report.studies import RELEASED, table
from tests.support import TINY_MODEL, cli, jobs_in_this_process, level_curve, read, refusal, snapshot, train

SWEEP = r"""
title: <i>$\nope$</i>
data: {entities: 30, relations: 6, out_degree: 5, ood_fraction: 0.2, ratio: 2}
train: {n_embd: 16, max_steps: 20, eval_steps: 10, per_device_train_batch_size: 32, warmup_steps: 0}
variants:
  _<b>$\nope$: {noise_ratio: 0.2, noise_target: answer}
  =1+1: {reasoning: direct}
seeds: [0, 1]
analyses: [blame]
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    (folder / "sweep.yaml").write_text(SWEEP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
        outcome = cli("sweep", folder / "sweep.yaml", "--out", folder / "out")
    assert outcome.code == 0, outcome.err
    return folder / "out"


def results(swept, cell):
    names = read(swept / "hf_cot_sweep.json")["cells"][cell]["runs"]
    return [read(swept / "runs" / name / "eval_results.json") for name in names]


def test_the_tables_are_the_runs_means_and_the_papers_numbers_are_marked(swept):
    for index, row in enumerate(table(swept / "report", "accuracy")):
        values = [found["eval_atomic_id_accuracy"] for found in results(swept, index)]
        mean, std = np.mean(values), np.std(values, ddof=1)
        assert (float(row["atomic_id"]), float(row["atomic_id std"])) == pytest.approx((mean, std))
        assert f"{mean:.3f} ± {std:.3f}" in Page(swept / "report/report.html").texts
    ours, theirs = table(swept / "report", "paper-noise")
    chains = [found["eval_test_id_chain_accuracy"] for found in results(swept, 0)]
    assert (ours["whose"], float(ours["test_id"])) == ("ours", pytest.approx(np.mean(chains)))
    assert (theirs["whose"], theirs["test_id"], theirs["test_ood"]) == ("the paper's (Table 1)", "0.951", "0.776")
    assert len({row["run"] for row in table(swept / "report", "blame")}) == 2


def test_a_csv_file_has_one_number_in_a_cell(swept):
    for path in swept.glob("report/tables/*.csv"):
        cells = [cell for row in table(swept / "report", path.stem) for cell in row.values()]
        assert not [cell for cell in cells if re.search(r"±|\d to \d|^\d+,\d{3}$", cell)], path.name
    row, scores = table(swept / "report", "runs")[0], results(swept, 0)[0]
    found = [float(row[name]) for name in ("answer", "95% interval low", "95% interval high")]
    assert found == [scores[f"eval_{row['split']}_accuracy{end}"] for end in ("", "_low", "_high")]
    assert table(swept / "report", "learnt-step")[0]["test_ood seed 1"] == "never"


def test_the_page_stands_alone_and_users_text_stays_text(swept):
    page = Page(swept / "report/report.html")
    assert {link[:5] for link in page.links} == {"data:", "#sect", "brows"}
    assert not page.tags & {"b", "script", "link"}
    assert {r"<i>$\nope$</i>", r"_<b>$\nope$"} <= set(page.texts)
    assert table(swept / "report", "accuracy")[1]["setting"] == "'=1+1"
    pictures = list(swept.glob("report/figures/*.png"))
    assert len(pictures) == sum(link.startswith("data:") for link in page.links) == 4
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in pictures)


def test_mixed_hop_counts_get_a_line_each():
    splits = ("atomic_id", "test_id", ("test_id", 2), ("test_id", 3), "test_mixed", ("test_mixed", 2))
    legend = learning_curves([level_curve(*splits)]).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["ID test, 2 hops", "ID test, 3 hops", "ID facts"]


def test_it_needs_no_weights_no_data_and_no_torch(swept, tmp_path):
    unused = shutil.ignore_patterns("*.safetensors", "checkpoint-*", "data", "report", "logs")
    moved = shutil.copytree(swept, tmp_path / "moved", ignore=unused)
    command = [sys.executable, "-X", "importtime", "-m", "hf_cot", "report", moved, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(torch|transformers)$", done.stderr, re.MULTILINE)
    assert json.loads(done.stdout)["page"] == str(moved / "report/report.html")
    assert Page(moved / "report/report.html").texts == Page(swept / "report/report.html").texts
    assert str(swept.parent) not in (moved / "report/report.html").read_text()


def test_an_unfinished_run_is_in_no_mean_and_only_the_reports_own_files_are_replaced(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "out")
    (folder / "report/figures/mine.png").write_text("mine")
    for name in read(folder / "hf_cot_sweep.json")["cells"][0]["runs"]:
        record = folder / "runs" / name / "hf_cot_run.json"
        record.write_text(json.dumps(read(record) | {"finished": False}))
    assert cli("report", folder).code == 0
    assert [row["setting"] for row in table(folder / "report", "accuracy")] == ["'=1+1"]
    assert "0 of 2 runs have finished" in (folder / "report/report.html").read_text()
    assert not (folder / "report/tables/paper-noise.csv").exists()
    assert (folder / "report/figures/mine.png").read_text() == "mine"

    assert cli("report", record.parent).code == 0
    assert [path.name for path in record.parent.glob("report/figures/*.png")] == ["curves-cot.png"]
    assert "has not finished" in (record.parent / "report/report.html").read_text()
    assert table(record.parent / "report", "learnt-step")[0]["test_ood"] == "not yet"


def test_a_graph_of_your_own_is_not_set_beside_the_paper(tmp_path):
    names = ["<b>", "$x$", "=cmd", "a&amp;b", "é", "NA"]
    facts = [f"{head}\tr{step}\t{names[(at + step) % 6]}" for at, head in enumerate(names) for step in range(1, 6)]
    (tmp_path / "graph.tsv").write_text("\n".join(["head\trelation\ttail", *facts]), encoding="utf-8")
    assert cli("data", "composition", "--triples", tmp_path / "graph.tsv", "--out", tmp_path / "data").code == 0
    train(tmp_path / "run", f"{TINY_MODEL} --max_steps 2", "--dataset_name", tmp_path / "data")
    assert cli("report", tmp_path / "run").code == 0
    page = Page(tmp_path / "run/report/report.html")
    assert "b" not in page.tags
    assert "Beside the paper" not in page.texts


def test_circuits_and_bounds_of_a_folder_of_runs(trained, tmp_path, no_pictures):
    folder = shutil.copytree(trained, tmp_path / "demo", ignore=shutil.ignore_patterns("analyses", "checkpoint-*"))
    record = json.loads(cli("circuit", folder / "cot", "--examples", 60, "--split", "test_ood", "--json").out)
    bounds = json.loads(cli("bounds", folder / "direct", "--examples", 20, "--json").out)
    assert cli("report", folder).code == 0
    assert [row["depends on, for each seed"] for row in table(folder / "report", "stages")] == ["e1 r1", "r2 e2"]
    at_r2 = next(row for row in table(folder / "report", "bridges") if row["read at"] == "r2")
    assert at_r2["layer, for each seed"] == str(record["splits"]["test_ood"][0]["bridges"][1]["layer"])
    assert table(folder / "report", "paper-bridges") == [at_r2 | {"the paper's, of 8": "5"}]
    assert table(folder / "report", "bounds")[-1]["observed gap"] == f"{bounds['bounds'][-1]['gap']:.4f}"
    for row, name in zip(table(folder / "report", "learnt-step"), ("cot", "direct"), strict=True):
        steps = [e["step"] for e in read(folder / name / "history.jsonl") if e.get("eval_test_ood_accuracy", 0) >= 0.9]
        assert row["test_ood"] == (str(steps[0]) if steps else "never")


def test_bad_folders_are_refused_and_left_alone(swept, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert "no run, sweep or evaluation" in refusal("report", tmp_path)
    assert "no folder" in refusal("report", tmp_path / "absent")
    assert "other work" in refusal("report", swept, "--out", tmp_path)
    assert snapshot(tmp_path) == before
    (tmp_path / "hf_cot_sweep.json").write_text('{"format_version": 99}')
    assert "format version 99" in refusal("report", tmp_path)


def test_the_papers_noise_tables_agree_with_the_authors_logs(real_data, swept):
    run = RunRecord.open(next(path for path in swept.glob("runs/*") if "_b_" in path.name))
    with (real_data / "paper_curves/noise.csv").open() as file:
        ends = [row for row in csv.DictReader(file) if row["step"] == "20000"]
    assert len(ends) == 13
    for row in ends:
        run.dataset["noise"] = {"target": row["noise_target"], "ratio": float(row["noise_ratio"])}
        logged = [float(row[split]) for split in graphs.SPLITS]
        assert graphs.noise_figures(run) == pytest.approx(logged, abs=0.0011), row


def test_several_processes_write_the_same_report_as_one(tmp_path, monkeypatch, no_pictures):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.write_text(str(figure.axes)))
    monkeypatch.setattr("hf_cot.report.study_page._RUNS_PER_PROCESS", 1)
    reports = []
    for cores in (1, 2):
        monkeypatch.setattr("hf_cot.report.study_page.usable_cores", lambda cores=cores: cores)
        out = tmp_path / str(cores)
        assert cli("report", RELEASED / "fdb63a0/study", "--out", out).code == 0
        reports.append({path.relative_to(out): content for path, content in snapshot(out).items()})
    assert reports[0] == reports[1]
    assert all(reports[1].values())
    assert {"browser", "figures"} <= {path.parts[0] for path in reports[1]}
