import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

import gc
from pathlib import Path

import pytest
from hypothesis import settings

from tests import support

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # every training run collects garbage, which would walk the imported libraries each time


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
    support.write_sums(folder / "test.jsonl", range(3, 8))
    assert support.cli("data", "math", "--out", folder / "data", "--train", folder, "--test", folder).code == 0
    return folder / "data"


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return support.save_text_model(tmp_path_factory.mktemp("text_model"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The demo's two runs, on a graph small enough to learn in seconds."""
    folder = tmp_path_factory.mktemp("trained")
    graph = ["--entities", "60", "--relations", "10", "--out-degree", "8", "--ood-fraction", "0.15", "--ratio", "3.6"]
    assert support.cli("data", "composition", "--out", folder / "data", *graph).code == 0
    for reasoning in ("cot", "direct"):
        flags = "--n_embd 64 --max_steps 500 --per_device_train_batch_size 128 --learning_rate 8e-3 --save_steps 250"
        support.train(folder / reasoning, flags, "--dataset_name", folder / "data", "--reasoning", reasoning)
    return folder
