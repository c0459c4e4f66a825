"""No command mixes devices in a way that CUDA would refuse. They all run on a pretend one, in one process."""

import shlex

from hf_cot.plugins.registry import ANALYSES, METHODS
from tests.device.backend import NAME
from tests.device.child import run_commands
from tests.support import REPOSITORY, read, save_text_model, train_words
from tests.test_gpu_check import built_in
from tests.training.children import forked

# Folders that are read start with ./, or one that a failed command did not write would be looked for on the Hub.
DATA = [
    "data composition --out graph --entities 12 --relations 4 --out-degree 4 --ood-fraction 0.3 --ratio 2",
    "data arithmetic --out coupled --digits 2 --test-digits 3 --train-rows 60 --test-rows 4 --style coupled",
]
# Most analyses skip what a model gets wrong, so this one has to learn. `blame` needs its noise.
LEARNER = (
    "--dataset_name ./graph --n_layer 1 --n_embd 32 --n_head 2 --per_device_train_batch_size 32 --max_steps 80 "
    "--warmup_steps 5 --learning_rate 0.01 --noise_ratio 0.1 --eval_strategy no --use_cpu"
)

SHORT = "--max_steps 2 --warmup_steps 1 --per_device_train_batch_size 8 --eval_strategy no --max_eval_samples 1"
NEW = f"{SHORT} --dataset_name ./graph --n_layer 1 --n_embd 16 --n_head 2 --max_new_tokens 2"
ROPE = shlex.quote(str(REPOSITORY / "recipes/models/rope.json"))
CONTINUED = f"{SHORT} --init_from ./learner"
GRPO = f"{CONTINUED} --method grpo --num_generations 2 --num_iterations 3 --beta 0.1 --entropy_coef 0.01"
# The dtype and the checkpointing are the defaults on CUDA.
LORA = (
    f"{SHORT} --dataset_name ./sums --model_name_or_path ./llama --max_steps 1 --per_device_train_batch_size 2 "
    "--max_new_tokens 2 --use_peft --dtype bfloat16 --gradient_checkpointing true"
)
# Each has its folder. The second for one folder resumes the run.
TRAINING = [
    ("sft", f"{NEW} --method sft --teacher_forcing false --gradient_norm_steps 1"),
    ("robust", f"{NEW} --method robust --dataset_name ./coupled"),
    ("internalize", f"{SHORT} --method internalize --dataset_name ./graph --max_new_tokens 2 --model_config {ROPE}"),
    ("latent", f"{NEW} --method latent"),
    ("looped", f"{NEW} --method looped"),
    ("rejection", f"{CONTINUED} --method rejection --rounds 1"),
    ("grpo", GRPO),
    ("grpo", f"{GRPO} --max_steps 3"),
    ("distill", f"{CONTINUED} --method distill --teacher ./learner"),
    ("sft-lora", f"{LORA} --method sft"),
    ("latent-lora", f"{LORA} --method latent --latent_input soft --reasoning direct"),
]
ANALYSING = [
    "audit ./learner",
    "audit ./llama --dataset ./sums",
    "blame ./learner",
    "bounds ./learner --examples 4",
    "circuit ./learner --split train_sample --examples 12",
    "edges ./learner --split train_sample --examples 4 --steps 2",
    "faithfulness ./learner --split train_sample --examples 4",
    "heads ./learner --split train_sample --examples 8",
    "importance ./learner --split train_sample --examples 1 --samples 2",
    "mask ./learner",
    "probe ./learner --split test_id --examples 20 --train-examples 40",
]
OTHERS = [
    "data label ./learner --samples 2",
    "evaluate ./llama --dataset ./sums --max-new-tokens 3 --samples 2 --batch-size 4",
    "evaluate ./llama --dataset ./sums --max-new-tokens 3 --max-samples 2 --shots 2",
    "lens ./llama 'Ann has 12 pens' --donor 'Ann has 13 pens' --component mlp --back-patch -1",
]


def test_every_method_and_every_analysis_has_a_command():
    assert {flags.partition("--method ")[2].split()[0] for _, flags in TRAINING} == built_in(METHODS)
    assert {command.split()[0] for command in ANALYSING} == built_in(ANALYSES)


def outcomes_of(commands, folder):
    process = forked(run_commands, commands, folder)
    process.join(600)
    process.kill()
    outcomes = read(folder / "outcomes.jsonl")
    assert len(outcomes) == len(commands), f"The process ended in: {shlex.join(commands[len(outcomes)])}"
    return outcomes


def test_only_the_planted_commands_mix_devices(math_folder, tmp_path):
    (tmp_path / "sums").symlink_to(math_folder)
    save_text_model(tmp_path / "llama", dtype="bfloat16")
    on_cpu = [*map(shlex.split, DATA), train_words("learner", LEARNER)]
    on_device = [train_words(*each) for each in TRAINING]
    on_device += [[*shlex.split(each), "--out", f"out-{nth}"] for nth, each in enumerate(ANALYSING + OTHERS)]
    planted = [train_words("mixing", NEW, "--method", "mixing", "--max_steps", 1), ["mixing", "./learner"]]
    *outcomes, method, analysis = outcomes_of(on_cpu + on_device + planted, tmp_path)

    faults = [
        f"hf-cot {shlex.join(words)}\n{outcome['faults'][0]}"
        for words, outcome in zip(on_cpu + on_device, outcomes, strict=True)
        if outcome["faults"]
    ]
    assert not faults, "\n".join(faults)
    assert [outcome["devices"] for outcome in outcomes] == [[]] * len(DATA) + [["cpu"]] + [[NAME]] * len(on_device)
    assert read(tmp_path / "learner/eval_results.json")["eval_train_sample_hop1_accuracy"] >= 0.8

    assert [fault.split()[0] for fault in method["faults"]] == ["aten.mul.Tensor"] * 2  # forward and backward
    *mixes, error = analysis["faults"]
    assert [mix.split(".")[1] for mix in mixes] == ["cat", "gather", "index_put_", "index", "add_", "randperm"]
    assert f"can't convert {NAME}:0 device type tensor to numpy" in error
