import pytest

import hf_cot
from tests.generation.conftest import serve  # noqa: F401

STUDENT = {"n_embd": 8, "n_head": 2, "max_steps": 2, "warmup_steps": 0, "eval_strategy": "no", "max_eval_samples": 8}
STUDENT |= {"per_device_train_batch_size": 8}


@pytest.fixture(scope="session")
def teacher(graph_folder, tmp_path_factory):
    """It is half trained: it writes well-formed chains, and some are right."""
    flags = {"n_embd": 32, "max_steps": 70, "learning_rate": 0.02, "per_device_train_batch_size": 64}
    return hf_cot.train(graph_folder, out=tmp_path_factory.mktemp("teacher") / "run", **STUDENT | flags)


@pytest.fixture(scope="session")
def taught(teacher, graph_folder, tmp_path_factory):
    return hf_cot.label(teacher, graph_folder, out=tmp_path_factory.mktemp("taught") / "data", keep="all")
