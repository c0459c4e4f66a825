"""Whole runs of each method: killed and resumed, on two ranks, and from an earlier run."""

import shutil
import signal

import pytest
import torch

import hf_cot
from hf_cot.generation import local
from hf_cot.methods.shared import sampling
from tests.support import cli, history, read, refusal, save_text_model, train, train_words, weights
from tests.training.children import Child, signal_after
from tests.training.test_distributed import two_ranks

SCHEDULE = (
    "--use_cpu --max_steps 8 --warmup_steps 1 --logging_steps 4 --save_steps 3 --eval_strategy no --max_eval_samples 4 "
    "--learning_rate 1e-3 --adam_epsilon 1e-4"  # or Adam makes a full step of rounding, where a gradient is zero
)
METHODS = {
    "internalize": "--method internalize",
    "latent": "--method latent --latent_input soft",
    "looped": "--method looped",
    "rejection": "--method rejection --rounds 2 --num_generations 4 --questions_per_round 12",
    "grpo": "--method grpo --num_generations 4 --beta 0.1",
    "distill": "--method distill --teacher {teacher}",
    "robust": "--method robust --doubt_below 1 --plain_steps 2",
}
PAIRS = [
    (method, start) for method in METHODS for start in ("scratch", "lora") if (method, start) != ("looped", "lora")
]


@pytest.fixture(scope="session")
def adapter(text_model, tmp_path_factory):
    """A LoRA run that has learnt the form of an answer, and guesses one of two."""
    folder = tmp_path_factory.mktemp("adapter")
    rows = [f"{n} pens?||{n % 2} #### {n % 2}\n" for n in range(28)]
    (folder / "rows.txt").write_text("".join(rows[:24]))
    (folder / "test.txt").write_text("".join(rows[24:]))
    hf_cot.build("text", out=folder / "data", train=folder / "rows.txt", test=folder / "test.txt")
    flags = {"model_name_or_path": text_model, "use_peft": True, "lora_modules_to_save": ["lm_head"]}
    flags |= {"learning_rate": 0.02, "max_steps": 30, "max_eval_samples": 2}
    return hf_cot.train(folder / "data", out=folder / "run", **flags)


@pytest.fixture
def flags(request, half_trained, adapter, other_model, text_model):
    method, start = request.param
    earlier = half_trained.folder if start == "scratch" else f"{adapter.folder} --max_new_tokens 12"
    own = METHODS[method].format(teacher=other_model if start == "scratch" else text_model)
    return f"{SCHEDULE} {own} --init_from {earlier}"


@pytest.mark.parametrize("flags", PAIRS, indirect=True, ids="-".join)
def test_a_killed_run_resumes_bit_for_bit_and_two_ranks_match_one(flags, tmp_path):
    one = f"{flags} --per_device_train_batch_size 16"
    fault = signal_after, "hf_cot.training.resumable.mark_complete", 1
    killed = Child(train_words(tmp_path / "killed", one), tmp_path / "log", fault)
    train(tmp_path / "whole", one)
    assert killed.wait().code == -signal.SIGKILL
    assert "Resuming from" in train(tmp_path / "killed", one).err
    whole, start = (
        weights(tmp_path / "whole"),
        weights(read(tmp_path / "whole/hf_cot_run.json")["settings"]["init_from"]),
    )
    assert any(not torch.equal(whole[name], start[name]) for name in start if whole[name].shape == start[name].shape)
    torch.testing.assert_close(weights(tmp_path / "killed"), whole, atol=0, rtol=0)
    assert history(tmp_path / "killed") == history(tmp_path / "whole")
    assert read(tmp_path / "killed/eval_results.json") == read(tmp_path / "whole/eval_results.json")

    two = f"{flags} --per_device_train_batch_size 4 --gradient_accumulation_steps 2"
    outcomes = two_ranks(train_words(tmp_path / "two", two), tmp_path)
    assert [outcome.code for outcome in outcomes] == [0, 0], outcomes[0].err + outcomes[1].err
    assert read(tmp_path / "two/hf_cot_run.json")["settings"]["world_size"] == 2
    torch.testing.assert_close(weights(tmp_path / "two"), whole, atol=5e-5, rtol=0)
    costs = (hf_cot.load_run(tmp_path / name).record.cost()["tokens"] for name in ("whole", "killed", "two"))
    assert len(set(costs)) == 1


def test_each_stage_is_scored_with_what_it_has_cost_and_keeps_its_length_when_the_run_grows(hops_folder, tmp_path):
    flags = {"method": "latent", "n_embd": 8, "eval_strategy": "no", "max_eval_samples": 4, "atomic_share": 0}
    flags |= {"per_device_train_batch_size": read(hops_folder / "hf_cot_dataset.json")["splits"]["train"]}
    run = hf_cot.train(hops_folder, out=tmp_path, max_steps=8, **flags)
    scored = run.history.dropna(subset="eval_test_ood_accuracy")
    assert scored[["step", "stage"]].to_numpy().tolist() == [[2, 0], [4, 1], [8, 2]]
    # A latent counts as the step that it replaces.
    epoch = sum(len(row["question"].split()) + len(row["steps"]) + 2 for row in run.dataset["train"])
    assert scored["train_tokens"].tolist() == [2 * epoch, 4 * epoch, 8 * epoch]
    assert run.record.cost()["tokens"] == 8 * epoch
    longer = hf_cot.train(hops_folder, out=tmp_path, max_steps=20, **flags)
    assert set(longer.history.query("step > 4")["stage"]) == {2}


def test_a_run_from_an_earlier_one_takes_its_model_and_data_and_records_it(half_trained, adapter, tmp_path):
    for earlier in (half_trained, adapter):
        flags = {"max_steps": 1, "learning_rate": 1e-12, "eval_strategy": "no", "max_eval_samples": 2}
        run = hf_cot.train(out=tmp_path / earlier.record.id, init_from=earlier, **flags)
        torch.testing.assert_close(weights(run.folder), weights(earlier.folder))
        assert run.record.dataset["fingerprint"] == earlier.record.dataset["fingerprint"]
        assert run.settings["init_from"] == str(earlier.folder)
        own = run.record.cost(with_earlier=False)["tokens"]
        assert run.record.cost()["tokens"] == own + earlier.record.cost()["tokens"] > own


def test_a_run_is_not_resumed_from_other_first_weights(half_trained, hops_folder, tmp_path):
    earlier = shutil.copytree(half_trained.folder, tmp_path / "earlier")
    flags = f"--init_from {earlier} --dataset_name {hops_folder} --max_steps 1 --eval_strategy no --max_eval_samples 2"
    train(tmp_path / "run", flags)
    shutil.copy(tmp_path / "run/model.safetensors", earlier)
    (earlier / "extra.safetensors").write_bytes(b"")
    assert "started from other weights" in refusal(*train_words(tmp_path / "run", flags))
    assert "holds the run to start from" in refusal(*train_words(earlier, flags, "--overwrite"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method latnet", "Did you mean latent?"),
        ("--latent_input soft", "only with --method latent"),
        ("--method latent --temperature 2", "only with --method distill or grpo or rejection"),
        ("--method latent --latent_input hard", "one of hidden, soft, pause"),
        ("--method latent --reasoning direct --stage_steps 5", "no curriculum"),
        ("--method latent --stage_steps 600", "leave none of the run's 1,000"),
        ("--method latent --chain_style coupled", "coupled positions"),
        ("--method latent --latents_per_step 1000", "past the limit"),
        ("--method latent --torch_compile", "would ignore --torch_compile"),
        ("--method internalize --reasoning direct", "has none"),
        ("--method looped --model_name_or_path {model}", "from scratch"),
        ("--method looped --n_loops 2", "takes its loops from the question"),
        ("--method looped --max_loops 2", "a question has 3 hops"),
        ("--method looped --reasoning cot --chain_style restated", "could not tell how many hops"),
        ("--method grpo --per_device_train_batch_size 12", "whole number of groups"),
        ("--method grpo --num_generations 1", "2 or more"),
        ("--method rejection --temperature 0", "or more"),
        ("--method grpo --reward chain --model_name_or_path {model} --dataset_name {maths}", "Use --reward answer"),
        ("--init_from {run} --n_embd 64", "was trained with 16"),
        ("--init_from {run} --model_name_or_path {model}", "was trained with None"),
        ("--init_from {run}/nothing", "no run folder"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(
    flags, cause, hops_folder, half_trained, text_model, math_folder, tmp_path
):
    flags = flags.format(model=text_model, maths=math_folder, run=half_trained.folder)
    assert cause in refusal(*train_words(tmp_path / "run", f"--dataset_name {hops_folder} {flags}"))
    assert not list(tmp_path.glob("run/*.json"))


@pytest.mark.parametrize("method", ["latent", "looped"])
def test_a_model_with_a_runner_trains_in_mixed_precision(method, hops_folder, tmp_path):
    flags = {"n_embd": 8, "max_steps": 4, "eval_steps": 4, "max_eval_samples": 2, "per_device_train_batch_size": 8}
    losses = [
        hf_cot.train(hops_folder, out=tmp_path / str(half), method=method, bf16=half, **flags).history["loss"].iloc[-1]
        for half in (False, True)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_a_run_from_a_latent_one_keeps_its_latents(hops_folder, tmp_path):
    flags = {"method": "latent", "max_steps": 1, "eval_strategy": "no", "max_eval_samples": 2}
    own = {"latent_input": "soft", "latents_per_step": 2, "reasoning": "direct", "n_embd": 8}
    first = hf_cot.train(hops_folder, out=tmp_path / "first", **flags, **own)
    hf_cot.train(out=tmp_path / "second", init_from=first, **flags)
    assert read(tmp_path / "second/hf_cot_runner.json") == read(tmp_path / "first/hf_cot_runner.json")


def test_grpo_starts_with_no_divergence_on_a_model_with_dropout(math_folder, tmp_path):
    model = save_text_model(tmp_path / "model", attention_dropout=0.1, initializer_range=0.3)
    flags = f"--method grpo --beta 0.1 --model_name_or_path {model} --dataset_name {math_folder} --max_steps 1"
    train(tmp_path / "run", f"{flags} --max_new_tokens 4")
    assert history(tmp_path / "run")[0]["kl"] == 0


@pytest.mark.parametrize(
    ("method", "sample", "when"),
    [("rejection", 1, "before the first step"), ("rejection", 2, "after step 4"), ("grpo", 3, "after step 2")],
)
def test_a_signal_stops_sampling_at_the_next_token(half_trained, tmp_path, monkeypatch, method, sample, when):
    flags = f"{SCHEDULE} {METHODS[method]} --init_from {half_trained.folder} --per_device_train_batch_size 16"
    flags += " --per_device_eval_batch_size 4"
    train(tmp_path / "whole", flags)
    samples, tokens, draw = [], [], sampling.SamplingTrainer.sample

    def signalling(*args, next_tokens=local._next_tokens):
        if len(samples) >= sample:
            tokens.append(1)
            signal.raise_signal(signal.SIGTERM)
        return next_tokens(*args)

    with monkeypatch.context() as patch:
        patch.setattr(local, "_next_tokens", signalling)
        patch.setattr(sampling.SamplingTrainer, "sample", lambda *args: samples.append(1) or draw(*args))
        stopped = cli(*train_words(tmp_path / "run", flags))
    assert (stopped.code, len(tokens)) == (143, 1)
    assert when in stopped.err
    train(tmp_path / "run", flags)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert history(tmp_path / "run") == history(tmp_path / "whole")


def test_noise_that_rewards_never_read_is_refused_unless_the_earlier_run_had_it(half_trained, tmp_path):
    flags = f"{SCHEDULE} --max_steps 1 --noise_ratio 0.5 --per_device_train_batch_size 16"
    clean = f"{flags} --init_from {half_trained.folder}"
    assert "noise would change nothing" in refusal(*train_words(tmp_path / "run", clean, "--method", "grpo"))
    train(tmp_path / "noisy", clean)
    train(tmp_path / "run", flags, "--method", "grpo", "--init_from", tmp_path / "noisy")


def test_rows_with_no_steps_train_no_cot_run_but_serve_for_rewards(text_model, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\n" + "".join(f"Twice {n}?,{2 * n}\n" for n in range(20)))
    hf_cot.build("text", out=tmp_path / "data", train=tmp_path / "rows.csv")
    flags = f"--model_name_or_path {text_model} --dataset_name {tmp_path / 'data'} --max_steps 1 --max_new_tokens 2"
    assert "No training row has a step" in refusal(*train_words(tmp_path / "run", flags))
    assert "no group has a signal" in train(tmp_path / "run", flags, "--method", "grpo").err
