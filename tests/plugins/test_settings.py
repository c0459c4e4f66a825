"""A setting's rules hold wherever its value comes from."""

import math
from dataclasses import dataclass
from pathlib import Path

import pytest

import hf_cot
from hf_cot import HfCotError, setting
from hf_cot.plugins.arguments import RULES, shown_settings
from hf_cot.plugins.settings import make_settings
from hf_cot.sweeps.grid import read_sweep
from hf_cot.training.config import resolve
from hf_cot.training.flags import FLAGS
from tests.support import TINY_MODEL, refusal, train, train_words


@dataclass(frozen=True)
class Ranged:
    count: int = setting(2, at_least=1, limit=1000)
    share: float = setting(0.5, above=0, below=1)
    rate: float = setting(1.0, at_least=0)
    decay: float = setting(1.0, above=0, at_most=math.inf)
    sizes: tuple[int, ...] = setting((), at_least=2, at_most=4)
    seed: int = 0

    def __post_init__(self):
        if self.count in self.sizes:
            raise HfCotError("The count is one of the sizes.")


def test_the_ends_of_a_range_are_taken_as_declared():
    given = {"count": "1000", "rate": 0, "decay": "inf", "sizes": ["2", 4]}
    assert make_settings(Ranged, given, "ranged") == Ranged(1000, 0.5, 0.0, math.inf, (2, 4))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"count": 0}, "--count is 0. Choose 1 or more."),
        ({"count": 1001}, "past the limit of 1,000"),
        ({"share": 0}, "Choose above 0 and below 1."),
        ({"share": 1}, "Choose above 0 and below 1."),
        ({"rate": "nan"}, "--rate is nan"),
        ({"rate": math.inf}, "--rate is inf"),
        ({"sizes": [3, 5]}, "--sizes is 5. Choose 2 or more and at most 4."),
        ({"seed": -1}, "--seed is -1"),
        ({"sizes": 2}, "one of the sizes"),
    ],
)
def test_a_value_outside_its_range_is_refused(given, cause):
    with pytest.raises(HfCotError, match=cause):
        make_settings(Ranged, given, "ranged")


@pytest.mark.parametrize(("name", "value"), [("n_layer", 0), ("learning_rate", -1.0), ("noise_ratio", 1.5)])
def test_a_flag_a_file_a_sweep_and_a_keyword_get_the_same_refusal(tmp_path, monkeypatch, name, value):
    monkeypatch.chdir(tmp_path)
    Path("run.yaml").write_text(f"{name}: {value}")
    Path("sweep.yaml").write_text(f"grid: {{{name}: [{value}]}}")
    cause = f"--{name} is {value}. Choose"
    assert cause in refusal("train", f"--{name}", value)
    assert cause in refusal("train", "--config", "run.yaml")
    with pytest.raises(HfCotError, match=cause):
        read_sweep(Path("sweep.yaml"))
    with pytest.raises(HfCotError, match=cause):
        hf_cot.train(**{name: value})


def test_every_rule_is_about_a_flag_that_the_libraries_have():
    assert RULES.keys() - FLAGS.keys() <= {"activation_checkpointing", "activation_checkpointing_kwargs"}


def test_a_run_shows_only_the_settings_of_its_own_kind():
    built_in, other = (shown_settings(resolve(given)) for given in ({}, {"model_config": "c", "position_offset": 3}))
    assert built_in.keys() - other.keys() == {"n_layer", "n_embd", "n_head", "n_loops", "dropout"}
    assert other.keys() - built_in.keys() == {"model_config", "position_offset"}
    assert not built_in.keys() & {"lora_r", "max_length", "num_train_epochs"}


def test_a_run_goes_on_with_another_value_of_a_setting_that_changes_no_result(registry, graph_folder, tmp_path):
    class Chatty(hf_cot.Method):
        name = "chatty"

        @dataclass
        class Settings:
            chatter: int = setting(0, changes_result=False)
            strength: int = 0

        def trainer(self, config, data, settings):
            return hf_cot.MethodTrainer(config, data, settings)

    hf_cot.register_method(Chatty())
    flags = f"{TINY_MODEL} --dataset_name {graph_folder} --method chatty --max_steps 1 --eval_strategy no"
    train(tmp_path, flags)
    assert "finished already" in train(tmp_path, flags, "--chatter", 1).err
    assert "--strength was 0 and is now 1" in refusal(*train_words(tmp_path, flags, "--strength", 1))
