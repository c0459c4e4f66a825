import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support import (
    REPOSITORY,
    TINY_MODEL,
    history,
    read,
    save_text_model,
    text_tokenizer,
    train,
    train_words,
    weights,
)
from tests.training.children import Child, rank_environments, signal_after

SCHEDULE = "--use_cpu --max_steps 8 --logging_steps 2 --eval_steps 4 --save_steps 4 --per_device_eval_batch_size 2"

tunes_under_fsdp = pytest.mark.skipif(torch.__version__ < "2.13", reason="an older torch is refused")


def two_ranks(words, logs, faults=((), ())):
    ranks = enumerate(rank_environments())
    children = [Child(words, logs / f"rank{rank}", *faults[rank], environment=names) for rank, names in ranks]
    return [child.wait() for child in children]


def record_writes(folder, log):
    def note(event, args):
        if event == "open" and str(args[0]).startswith(folder) and args[2] & (os.O_WRONLY | os.O_RDWR):
            print(args[0], file=file, flush=True)

    file = open(log, "w")  # noqa: SIM115
    sys.addaudithook(note)


def assert_close_runs(folder, reference):
    assert read(folder / "hf_cot_run.json")["settings"]["world_size"] == 2
    saved, expected = weights(folder), weights(reference)
    if "lm_head.weight" in saved.keys() - expected.keys():  # FSDP saves a tied head under both its names
        expected["lm_head.weight"] = expected["transformer.wte.weight"]
    torch.testing.assert_close(saved, expected, atol=1e-4, rtol=0)
    for ours, theirs in zip(history(folder), history(reference), strict=True):
        unweighted = dict.fromkeys(("entropy", "mean_token_accuracy"), 0)  # TRL's means over micro-batches
        assert ours | unweighted == pytest.approx(theirs | unweighted, rel=1e-3)
    for path in (reference / "predictions").iterdir():
        assert read(folder / "predictions" / path.name) == read(path)


@pytest.fixture
def scratch(graph_folder):
    return f"{TINY_MODEL} {SCHEDULE} --dataset_name {graph_folder} --max_eval_samples 5"


def test_two_ranks_match_one_process(scratch, tmp_path):
    train(tmp_path / "one", scratch)
    first, _ = two_ranks(train_words(tmp_path / "two", scratch, "--per_device_train_batch_size", 8, "--json"), tmp_path)
    assert json.loads(first.out)["eval_test_id_n"] == 5
    assert_close_runs(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize("method", ["--use_peft", ""])
def test_fine_tuning_on_two_ranks_matches_one_process_and_one_rank_writes(math_folder, text_model, tmp_path, method):
    flags = f"{SCHEDULE} --model_name_or_path {text_model} --dataset_name {math_folder} --max_new_tokens 4 {method}"
    flags += " --learning_rate 1e-3"
    train(tmp_path / "one", flags, "--per_device_train_batch_size", 8)
    words = train_words(tmp_path / "two", flags, "--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 2)
    watch = (record_writes, str(tmp_path / "two"), tmp_path / "writes")
    first, second = two_ranks(words, tmp_path, ((), (watch,)))
    assert (first.code, second.code) == (0, 0), first.err + second.err
    assert first.out
    assert not second.out
    assert len(read(tmp_path / "two/predictions/test.jsonl")) == 5
    written = {Path(line).name for line in (tmp_path / "writes").read_text().splitlines()}
    assert {name for name in written if "rng_state_1" not in name} == {".kept_outputs.jsonl"}
    assert_close_runs(tmp_path / "two", tmp_path / "one")


def test_a_signal_to_one_rank_stops_both_and_they_resume_bit_for_bit(scratch, tmp_path):
    flags = f"{scratch} --dropout 0.1"
    two_ranks(train_words(tmp_path / "unbroken", flags), tmp_path)
    stop = (signal_after, "transformers.Trainer.training_step", 5, signal.SIGTERM)
    assert [rank.code for rank in two_ranks(train_words(tmp_path / "run", flags), tmp_path, ((), (stop,)))] == [
        143,
        143,
    ]
    assert "checkpoint-5" in two_ranks(train_words(tmp_path / "run", flags), tmp_path)[0].err
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    refused = two_ranks(train_words(tmp_path / "run", flags, "--seed", 1), tmp_path)
    assert [rank.code for rank in refused] == [1, 1]


def use_fsdp():
    """What fsdp.yaml asks of the launcher. accelerate offers FSDP on GPUs only, though torch runs it over gloo too."""
    from accelerate import DistributedType, PartialState
    from accelerate.state import AcceleratorState

    launch = yaml.safe_load((REPOSITORY / "recipes/accelerate/fsdp.yaml").read_text())["fsdp_config"]
    os.environ.update({key.upper(): str(value) for key, value in launch.items()}, ACCELERATE_USE_FSDP="true")
    start = AcceleratorState.__init__

    def start_sharded(self, *args, fsdp_plugin=None, **kwargs):
        start(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin:
            self.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            self.fsdp_plugin = fsdp_plugin

    AcceleratorState.__init__ = start_sharded


def forbid_whole_models():
    from transformers import PreTrainedModel

    PreTrainedModel.from_pretrained = None


@pytest.mark.parametrize("mode", ["scratch", *(pytest.param(x, marks=tunes_under_fsdp) for x in ("lora", "full"))])
def test_fsdp_on_two_ranks_resumes_and_matches_one_process(scratch, math_folder, text_model, tmp_path, mode):
    tuned = f"{SCHEDULE} --model_name_or_path {text_model} --dataset_name {math_folder} --max_new_tokens 4"
    flags = {"scratch": f"{scratch} --optimizer adamw", "lora": f"{tuned} --use_peft"}.get(mode, tuned)
    flags += " --learning_rate 1e-3 --save_strategy no"
    train(tmp_path / "one", flags, "--per_device_train_batch_size", 8)
    words = train_words(tmp_path / "two", flags, "--per_device_train_batch_size", 4)
    sharded, stop = (use_fsdp,), (signal_after, "transformers.Trainer.training_step", 5, signal.SIGTERM)
    stopped = two_ranks(words, tmp_path, ((sharded,), (sharded, stop)))
    assert [rank.code for rank in stopped] == [143, 143], stopped[0].err
    assert list((tmp_path / "two/checkpoint-5").glob("*fsdp*"))
    resumed = two_ranks(words, tmp_path, ((sharded,), (sharded, (forbid_whole_models,))))
    assert [rank.code for rank in resumed] == [0, 0], resumed[0].err
    assert_close_runs(tmp_path / "two", tmp_path / "one")


@tunes_under_fsdp
def test_fsdp_refuses_to_pack_rows_that_would_read_each_other(math_folder, text_model, tmp_path):
    flags, sharded = f"--use_cpu --dataset_name {math_folder} --max_steps 1 --max_new_tokens 1", [[(use_fsdp,)]] * 2
    for model, code in ((save_text_model(tmp_path / "bloom", "bloom"), 1), (text_model, 0)):
        words = train_words(tmp_path / "run", flags, "--padding_free", "--model_name_or_path", model)
        ranks = two_ranks(words, tmp_path, sharded)
        assert [rank.code for rank in ranks] == [code, code], ranks[0].err
        assert ("would read each other" in ranks[0].err) == bool(code)


def test_a_model_with_a_vision_tower_trains_on_two_ranks(math_folder, tmp_path):
    tokenizer, shape = text_tokenizer(), {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    text = shape | {"vocab_size": len(tokenizer) + 3, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    vision = shape | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
    images = dict(zip(("image_token_index", "boi_token_index", "eoi_token_index"), count(len(tokenizer)), strict=False))
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4, **images)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "gemma")
    tokenizer.save_pretrained(tmp_path / "gemma")
    flags = f"--use_cpu --model_name_or_path {tmp_path / 'gemma'} --dataset_name {math_folder} --max_steps 3"
    flags += " --max_new_tokens 1 --logging_steps 1"
    train(tmp_path / "one", flags)
    outcomes = two_ranks(train_words(tmp_path / "two", flags, "--per_device_train_batch_size", 2), tmp_path)
    assert [outcome.code for outcome in outcomes] == [0, 0], outcomes[0].err
    assert_close_runs(tmp_path / "two", tmp_path / "one")
