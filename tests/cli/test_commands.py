import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from hf_cot.plugins.arguments import SCRATCH_DEFAULTS
from hf_cot.tasks.composition import DEMO_SETTINGS
from tests.support import cli, read, refusal


@pytest.mark.parametrize("words", [[], ["data", "composition"], ["evaluate"], ["circuit"], ["train"]])
def test_help_imports_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "hf_cot", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage:" in done.stdout
    assert not re.search(r"\| +(torch|transformers|datasets|numpy)$", done.stderr, re.MULTILINE)


def test_train_help_lists_our_flags_and_trls():
    short, outcome = cli("train", "--help").out.splitlines(), cli("train", "--help-all")
    assert len(short) <= 24
    assert max(map(len, short)) <= 80
    assert set(re.findall(r"--[\w-]+", "".join(short))) <= set(re.findall(r"--[\w-]+", outcome.out))
    assert outcome.code == 0
    assert all(flag in outcome.out for flag in ("--reasoning", "--atomic_share", "--use_peft", "--learning_rate"))
    assert "Default: muon, or adamw with --model_name_or_path." in " ".join(outcome.out.split())


def test_the_demo_writes_both_runs_and_one_self_contained_page(tmp_path, monkeypatch):
    monkeypatch.setitem(DEMO_SETTINGS, "entities", 40)
    for name, value in {"n_embd": 8, "per_device_train_batch_size": 16, "max_eval_samples": 8}.items():
        monkeypatch.setitem(SCRATCH_DEFAULTS, name, value)
    results = json.loads(cli("demo", "--out", tmp_path, "--max-steps", 2, "--json").out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cot", "data", "direct", "figures", "report.html"]
    page = (tmp_path / "report.html").read_text()
    assert [link[:18] for link in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:image/svg+xml"] * 7
    for name in ("cot", "direct"):
        assert results[name] == read(tmp_path / name / "eval_results.json")
        assert f"{results[name]['eval_test_ood_accuracy_high']:.3f}" in page
    assert "no circuit" in page
    path = tmp_path / "cot/predictions/test_ood.jsonl"
    path.write_text(json.dumps(read(path)[0] | {"output": "<b>$x$</b>"}))
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)
    again = cli("demo", "--out", tmp_path)  # it keeps the length that it began with
    assert again.err.count("finished already") == 2
    assert "test_ood" in again.out
    assert "&lt;b&gt;$x$&lt;/b&gt;" in (tmp_path / "report.html").read_text()
    assert "--overwrite" in refusal("demo", "--out", tmp_path, "--seed", 1)


def test_the_demo_leaves_someone_elses_report(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "other work" in refusal("demo", "--out", tmp_path)


def test_the_version_is_the_packages_and_no_line_of_help_is_cut():
    assert cli("--version").out == f"hf-cot {version('hf_cot')}\n"
    for words in (["--help"], ["data", "--help"]):
        assert not re.search(r"\w\.\.\.", cli(*words).out.partition("Commands:")[2])
    assert "Find each stage's circuit by causal tracing, and draw it." in " ".join(cli("--help").out.split())
