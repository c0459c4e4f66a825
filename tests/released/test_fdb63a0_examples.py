"""The Python examples of commit fdb63a0's README and how-to pages run, small. Those of the Hub are stock calls."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from tests.support import blocks

PAGES = sorted((Path(__file__).parent / "fdb63a0/examples").glob("*.md"))
# The changelog gives these steps.
UPGRADES = {"from hf_cot.analysis.patching import": "from hf_cot import"}
SMALLER = {
    r"(max_steps\W+)\d+": r"\g<1>2",
    r'"n_embd": 64': '"n_embd": 8',
    r"rows\((20_000|5000)": "rows(200",
    r"rows\(500": "rows(20",
    "openai-community/gpt2": "tiny",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, graph_folder, tmp_path, monkeypatch, registry, no_pictures, small_defaults):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(graph_folder, "data/graph")
    code = "".join(blocks(page, "python"))
    if "openai-community/gpt2" in code:
        AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained("tiny")
        GPT2LMHeadModel(GPT2Config(n_layer=10, n_embd=20, n_head=10)).save_pretrained("tiny")
    for pattern, replacement in (UPGRADES | SMALLER).items():
        code = re.sub(pattern, replacement, code)
    Path("example.py").write_text(code)
    assert any(not name.startswith("__") for name in runpy.run_path("example.py"))
