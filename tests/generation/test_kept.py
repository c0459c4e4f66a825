"""A command that is stopped while it generates goes on where it was, and never with the outputs of other weights."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import hf_cot
from hf_cot.generation.kept import KeptOutputs
from hf_cot.generation.local import LocalGenerator
from tests.support import TINY_MODEL, cli, read, train_words
from tests.training.children import Child, signal_after
from tests.training.test_distributed import two_ranks, use_fsdp

ADD = "hf_cot.generation.kept.KeptOutputs.add"


@pytest.fixture
def written(monkeypatch):
    """Each prompt that a model in this process is given."""
    given, write = [], LocalGenerator.write

    def noted(self, prompts, temperature, receive):
        given.extend(prompts.values())
        write(self, prompts, temperature, receive)

    monkeypatch.setattr(LocalGenerator, "write", noted)
    return given


def stopped(monkeypatch, saves, command):
    """Run it as far as a Ctrl-C that follows so many saves of outputs."""
    calls, add = [], KeptOutputs.add

    def add_and_stop(self, outputs):
        add(self, outputs)
        calls.append(1)
        if len(calls) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(KeptOutputs, "add", add_and_stop)
        with pytest.raises(KeyboardInterrupt):
            command()


def kept(folder):
    return [
        line for path in Path(folder).rglob(".*kept_outputs.jsonl") for line in path.read_text().split("\n") if line
    ]


def predictions(folder):
    return {path.name: read(path) for path in (folder / "predictions").iterdir()}


@pytest.mark.parametrize(("number", "saves"), [(signal.SIGKILL, 6), (signal.SIGTERM, 1), (signal.SIGINT, 4)])
def test_an_evaluation_with_samples_writes_only_the_rest(text_model, math_folder, tmp_path, written, number, saves):
    words = ["evaluate", str(text_model), "--dataset", str(math_folder), "--max-new-tokens", "4", "--samples", "3"]
    words += ["--batch-size", "2", "--out"]
    assert Child([*words, str(tmp_path / "out")], tmp_path / "log", (signal_after, ADD, saves, number)).wait().code
    before = len(kept(tmp_path))
    assert 0 < before <= 2 * saves
    assert cli(*words, tmp_path / "out").code == 0
    assert len(written) == 5 + 5 * 3 - before
    assert not kept(tmp_path)
    assert cli(*words, tmp_path / "unbroken").code == 0
    assert predictions(tmp_path / "out") == predictions(tmp_path / "unbroken")


@pytest.mark.parametrize("change", ["one weight", "limit", "nothing"])
def test_outputs_are_used_again_only_for_what_gave_them(
    text_model, math_folder, tmp_path, written, monkeypatch, change
):
    model = shutil.copytree(text_model, tmp_path / "model")

    def evaluate(limit):
        return hf_cot.evaluate(model, math_folder, out=tmp_path / "out", max_new_tokens=limit, batch_size=2)

    stopped(monkeypatch, 1, lambda: evaluate(3))
    written.clear()
    if change == "one weight":
        weights = load_file(model / "model.safetensors")
        weights["lm_head.weight"][7, 7] += 1
        save_file(weights, model / "model.safetensors", {"format": "pt"})
    evaluate(4 if change == "limit" else 3)
    assert len(written) == (3 if change == "nothing" else 5)


@pytest.mark.parametrize("setup", [[], [(use_fsdp,)]], ids=["whole", "sharded"])
def test_two_ranks_that_are_killed_in_the_final_scoring_go_on_with_it(graph_folder, tmp_path, setup):
    flags = f"{TINY_MODEL} --use_cpu --max_steps 2 --eval_strategy no --per_device_eval_batch_size 2"
    flags += f" --dataset_name {graph_folder} --optimizer adamw --max_eval_samples 8"
    two_ranks(train_words(tmp_path / "unbroken", flags), tmp_path, (setup, setup))
    words, killed = train_words(tmp_path / "run", flags), [*setup, (signal_after, ADD, 3)]
    assert two_ranks(words, tmp_path, (killed, killed))[0].code == -signal.SIGKILL
    before = len(kept(tmp_path))
    first, second = two_ranks(words, tmp_path, (setup, setup))
    assert (first.code, second.code) == (0, 0), first.err + second.err
    assert int(re.search(r"Found (\d+) outputs", first.err)[1]) >= before >= 3  # the other rank may have added more
    assert not kept(tmp_path)
    assert predictions(tmp_path / "run") == predictions(tmp_path / "unbroken")


@pytest.mark.usefixtures("no_pictures")
def test_a_run_goes_on_with_its_faithfulness_and_its_evaluation(graph_folder, tmp_path, written, monkeypatch):
    flags = {"n_embd": 16, "n_head": 2, "max_steps": 40, "warmup_steps": 1, "learning_rate": 0.01}
    run = hf_cot.train(graph_folder, out=tmp_path, eval_strategy="no", max_eval_samples=1, **flags)
    for command in (
        lambda: hf_cot.analyze(run, "faithfulness", examples=4, batch_size=2),
        lambda: hf_cot.evaluate(run, max_samples=4, batch_size=2),
    ):
        stopped(monkeypatch, 4, command)
        before = len(kept(tmp_path))
        assert hf_cot.load_results(run, evaluations=True).empty
        written.clear()
        resumed, rest = command().rows(), len(written)
        assert not kept(tmp_path)
        written.clear()
        assert command().rows() == resumed
        assert len(written) >= rest + before > rest > 0
