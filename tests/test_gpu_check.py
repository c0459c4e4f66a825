"""`make gpu-check` covers all that is registered, and outlives the checks that fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu_check.__main__ import PROJECT, environment, write_table
from benchmarks.gpu_check.checks import side_by_side, timed
from benchmarks.gpu_check.running import Check, Checker
from hf_cot.plugins.registry import ANALYSES, METHODS
from tests.support import REPOSITORY

WORK = Path("/a folder")
COMMANDS = [check.words[1:] for check in side_by_side(WORK, False) if check.words[0] == "hf_cot"]


def built_in(registry):
    return {name for name, each in registry.all().items() if type(each).__module__.startswith("hf_cot.")}


def test_every_method_is_trained():
    assert {words[words.index("--method") + 1] for words in COMMANDS if "--method" in words} == built_in(METHODS)


def test_every_analysis_is_run_and_so_are_label_and_shots():
    assert {words[0] for words in COMMANDS} - {"data", "train", "evaluate", "lens"} == built_in(ANALYSES)
    assert any(words[:2] == ["data", "label"] for words in COMMANDS)
    assert any(words[0] == "evaluate" and "--shots" in words for words in COMMANDS)


def test_a_check_reads_only_what_an_earlier_one_that_it_needs_has_written():
    earlier = set()
    for check in side_by_side(WORK, False) + timed(WORK, False):
        folders = {Path(word).relative_to(WORK).parts[0] for word in check.words if word.startswith(str(WORK))}
        assert check.name not in earlier
        assert folders - {check.name} == set(check.needs) <= earlier
        earlier.add(check.name)


def test_it_starts_with_no_library_and_a_checkout_that_is_not_installed_has_a_version(tmp_path):
    code = "import benchmarks.gpu_check.__main__ as m; print(m.metadata.version('hf_cot'), m.libraries())"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=REPOSITORY, env=environment(tmp_path), capture_output=True, text=True
    )
    assert done.stdout.startswith(f"{PROJECT['version']} **no accelerate**"), done.stderr


@pytest.fixture
def script(tmp_path):
    def make(name, code, **more):
        (tmp_path / f"{name}.py").write_text(code)
        return Check(name, [name], **more)

    return make


@pytest.fixture
def checker(tmp_path):
    return Checker(tmp_path, os.environ | {"PYTHONPATH": str(tmp_path)})


def test_rows_are_saved_as_they_end_and_a_failed_import_costs_only_its_own(script, checker, tmp_path):
    table = tmp_path / "table.md"
    speeds = 'import os; open(os.environ[\'HF_COT_SPEED_UPS\'], \'w\').write(\'["a", "4.9"]\\n["b", "5.0"]\\n\')'
    checks = [
        script("broken", "from json import Newest"),
        script("dependant", "", needs=("broken",)),
        script("reader", f"print(open({str(table)!r}).read().count('| broken |'), 'row | so far')", figure=str),
        script("speeds", speeds, needs=("reader",), target=5),
    ]
    assert write_table(table, "A title", checker.run(checks, 1, 600)) == 2
    rows = [line.split(" | ")[:3] for line in table.read_text().splitlines()[4:-2]]
    assert rows[0][1].startswith("ImportError: cannot import name 'Newest'")
    assert rows == [
        ["| broken", rows[0][1], "failed"],
        ["| dependant", "it needs broken", "not run"],
        ["| reader", "1 row so far", "passed"],
        ["| speeds: a", "4.9 times its baseline", "misses the target of 5"],
        ["| speeds: b", "5.0 times its baseline", "meets the target of 5"],
    ]


def test_a_check_that_hangs_is_stopped_and_later_ones_go_on(script, checker):
    first = checker.run([script("hanging", "import time; time.sleep(600)"), script("queued", "")], 1, 0.5)
    assert [row.outcome for row in first] == ["out of time", "not run"]
    assert [row.outcome for row in checker.run([script("later", "")], 1, 600)] == ["passed"]
