import re
import runpy
import shutil

import pytest

import hf_cot.tasks
from hf_cot.sweeps.grid import read_sweep
from tests.support import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/datasets.md", "docs/evaluation.md"])
def test_the_python_examples_hold(page, graph_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(hf_cot.tasks, "_TASKS", dict(hf_cot.tasks._TASKS))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(graph_folder, tmp_path / "data/graph")
    [example] = blocks(page, "python")
    assert "\nassert " in example
    (tmp_path / "example.py").write_text(example)
    runpy.run_path("example.py")


def test_the_sweep_example_is_a_sweep(tmp_path):
    (tmp_path / "depth.yaml").write_text(blocks("docs/sweeps.md", "yaml")[0])
    assert len(read_sweep(tmp_path / "depth.yaml").runs) == 24


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
