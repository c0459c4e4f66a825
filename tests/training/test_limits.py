"""Sizes past a limit, and the settings that only a GPU or a later Trainer would bring out."""

import pytest
from transformers import Trainer

from hf_cot import HfCotError
from hf_cot.training.config import resolve
from hf_cot.training.stock_methods import check_stock_methods
from tests.support import refusal, train_words


@pytest.mark.parametrize(
    "size",
    [
        "--n_embd 1000000",
        "--n_layer 1000000000",
        "--n_layer 500 --n_loops 500",
        "--gradient_accumulation_steps 1000000000",
    ],
)
def test_a_size_past_a_limit_is_refused(graph_folder, tmp_path, size):
    assert "limit" in refusal(*train_words(tmp_path / "run", f"--dataset_name {graph_folder} {size}"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("size", ["--hops 30 --ratio 500", "--entities 5000000 --relations 10000 --out-degree 1"])
def test_a_graph_past_a_limit_is_refused(tmp_path, size):
    assert "past the limit" in refusal("data", "composition", "--out", tmp_path / "data", *size.split())


@pytest.mark.parametrize("has_triton", [True, False])
def test_on_cuda_the_defaults_compile_only_with_triton_and_keep_trls_padding(monkeypatch, has_triton):
    for name, value in {"is_available": True, "is_bf16_supported": True, "get_device_capability": (9, 0)}.items():
        monkeypatch.setattr(f"torch.cuda.{name}", lambda *args, value=value, **kwargs: value)
    monkeypatch.setattr("hf_cot.training.config.find_spec", lambda name: has_triton)
    monkeypatch.setenv("CC", "cc")
    values = resolve({})
    assert (bool(values["torch_compile"]), values["pad_to_multiple_of"]) == (has_triton, "auto")


def test_a_trainer_that_has_moved_what_we_override_is_refused():
    class Reordered(Trainer):
        def _save_checkpoint(self, trial, model): ...

    class NoLongerCalls(Trainer):
        def _inner_training_loop(self): ...

    for trainer, name in ((Reordered, "_save_checkpoint"), (NoLongerCalls, "_run_epoch")):
        with pytest.raises(HfCotError, match=name):
            check_stock_methods(trainer)
