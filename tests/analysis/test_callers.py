"""What a caller gives or has set, for every analysis alike."""

import pytest
import torch

import hf_cot
from hf_cot.plugins.registry import ANALYSES
from hf_cot.plugins.settings import settings_of
from tests.support import refusal, weights

pytestmark = pytest.mark.usefixtures("no_pictures")

SEEDED = [name for name, each in ANALYSES.all().items() if "seed" in settings_of(each.Settings)]
FLAGS = {"n_embd": 16, "max_steps": 3, "eval_strategy": "no", "max_eval_samples": 5}


@pytest.fixture(scope="module")
def run(graph_folder, tmp_path_factory):
    return hf_cot.train(graph_folder, out=tmp_path_factory.mktemp("callers") / "run", **FLAGS)


@pytest.mark.parametrize("name", SEEDED)
def test_a_negative_seed_is_refused(name, tmp_path):
    assert "--seed is -1. Choose 0 or more." in refusal(name, tmp_path, "--seed", -1)


def test_a_seed_may_be_of_any_size(run):
    found = hf_cot.analyze(run, "probe", seed=2**70, examples=5, train_examples=8, split="test_id")
    assert found["analysis"]["settings"]["seed"] == 2**70


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_no_weight_and_no_result(run, graph_folder, tmp_path, mode):
    with mode():
        before = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        other = hf_cot.train(graph_folder, out=tmp_path, **FLAGS)
        found = hf_cot.analyze(other, "bounds", examples=5).rows()
        assert not next(other.model.parameters()).is_inference()
        assert before == (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"))
    torch.testing.assert_close(weights(tmp_path), weights(run.folder), atol=0, rtol=0)
    assert found == hf_cot.analyze(run, "bounds", examples=5).rows()
