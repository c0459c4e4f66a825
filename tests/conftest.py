import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

import gc
import runpy
import shutil
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import settings

from tests import support

support.skip_needless_work()
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # every training run collects garbage, which would walk the imported libraries each time
    support.skip_needless_work_in_torch()


def pytest_runtest_setup():
    """The same for what earlier tests have imported, and have left in caches."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("HF_COT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("HF_COT_TEST_DATA names no folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def graph_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph") / "data"
    assert support.cli("data", "composition", "--out", folder, *support.SMALL_GRAPH).code == 0
    return folder


@pytest.fixture(scope="session")
def math_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("math")
    support.write_sums(folder / "train.jsonl", range(24))
    support.write_sums(folder / "test.jsonl", range(24, 29))
    assert support.cli("data", "math", "--out", folder / "data", "--train", folder, "--test", folder).code == 0
    return folder / "data"


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return support.save_text_model(tmp_path_factory.mktemp("text_model"))


@pytest.fixture(scope="session")
def study(tmp_path_factory, worker_id):
    """The folder in which the README's study was run, with a checkpoint halfway. One worker runs it for all."""
    from hf_cot.plugins.arguments import SCRATCH_DEFAULTS

    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "study"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"), chdir(folder), mock.patch.dict(SCRATCH_DEFAULTS, save_steps=250):
        if not Path("outputs/small/circuit.png").exists():
            Path("study.py").write_text(support.blocks("README.md", "python")[0])
            runpy.run_path("study.py")
    return folder


@pytest.fixture(scope="session")
def trained(study, tmp_path_factory):
    """The study's two runs, and their `data`."""
    folder = shutil.copytree(
        study / "outputs/small",
        tmp_path_factory.mktemp("trained") / "runs",
        ignore=shutil.ignore_patterns("analyses", "*.png"),
    )
    shutil.copytree(study / "data/small", folder / "data")
    return folder


@pytest.fixture
def no_pictures(monkeypatch):
    """Figures are made, but not rendered, which is the slow part."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)
    monkeypatch.setattr("hf_cot.figures.saving._lay_out", lambda figure: None)


@pytest.fixture
def small_tests(monkeypatch):
    """A graph's tests have few rows. Every command reads them all, however few it asks."""
    monkeypatch.setattr("hf_cot.tasks.composition.builder.TEST_ROWS", 40)


@pytest.fixture
def small_defaults(monkeypatch):
    """For examples from the docs: a run that does not say otherwise is tiny, takes two steps and asks few questions."""
    from hf_cot.plugins.arguments import PRETRAINED_DEFAULTS, SCRATCH_DEFAULTS

    short = {"max_steps": 2, "max_eval_samples": 4}
    for defaults, small in (
        (SCRATCH_DEFAULTS, short | {"n_embd": 8, "warmup_steps": 0}),
        (PRETRAINED_DEFAULTS, short | {"max_new_tokens": 2}),
    ):
        for key, value in small.items():
            monkeypatch.setitem(defaults, key, value)


@pytest.fixture
def registry(monkeypatch):
    """What a test registers is forgotten after it."""
    from hf_cot.plugins import registry

    for kind in (registry.TASKS, registry.METHODS, registry.ANALYSES):
        monkeypatch.setattr(kind, "known", kind.all())
        monkeypatch.setattr(kind, "code_hashes", dict(kind.code_hashes))
    monkeypatch.setattr(registry, "_loaded", set())
