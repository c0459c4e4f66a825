"""What is checked. A test fails if a method or an analysis is registered and is not run here."""

import json
import shlex
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu_check.running import Check

# The speed-up of a step from scratch, against stock SFTTrainer.
TARGET = 5

_GRAPH = "--entities 60 --relations 10 --out-degree 8 --ood-fraction 0.15 --ratio 3.6"
# Most analyses skip what a model gets wrong, so this one has to learn, and `blame` needs its noise. It is not compiled,
# so that a fault of the compiler does not take the analyses with it.
_LEARNER = (
    "--n_embd 64 --max_steps 500 --learning_rate 8e-3 --per_device_train_batch_size 128 --noise_ratio 0.1 "
    "--torch_compile false"
)
# Each method's flags on the graph, and then with LoRA on the Llama, if it can be run there. `rejection` cannot, since
# random weights give it nothing to keep. They earn no reward either, so `grpo` has its gradient from the entropy.
_METHODS = {
    "sft": ("", ""),
    "robust": ("", ""),
    "internalize": ("", ""),
    "latent": ("", ""),
    "looped": ("", None),
    "rejection": ("--init_from {learner}", None),
    "grpo": ("--init_from {learner}", "--beta 0.1 --entropy_coef 0.01"),
    "distill": ("--teacher {learner}", "--teacher {sft-lora}"),
}
_ANALYSES = {
    "audit": "",
    "blame": "",
    "bounds": "--examples 50",
    "circuit": "--examples 50",
    "edges": "--examples 50",
    "faithfulness": "--examples 50",
    "heads": "--examples 50",
    "importance": "--examples 2",
    "mask": "",
    "probe": "--examples 200 --train-examples 400",
}
# The checks that write a folder of their own name, which others read.
_WRITERS = ("inputs", "graph", "sums", "learner", "sft-lora")


def _accuracy_on_facts(folder: Path, last_line: str) -> str:
    """Only a run on the graph has one."""
    path = folder / "eval_results.json"
    accuracy = json.loads(path.read_text()).get("eval_atomic_id_accuracy") if path.exists() else None
    return "" if accuracy is None else f"{accuracy:.3f} on facts"


def _checks(work: Path, commands: dict[str, str]) -> list[Check]:
    """In a command, `{out}` is its own folder, and `{NAME}` that of the check NAME, which it then needs."""
    checks = []
    for name, command in commands.items():
        folders = {each: work / each for each in _WRITERS} | {"out": work / name}
        needs = tuple(each for each in _WRITERS if f"{{{each}}}" in command)
        words = [word.format(**folders) for word in shlex.split(command)]
        figure: Callable[[str], str] = str if words[0] == "pytest" else partial(_accuracy_on_facts, work / name)
        checks.append(Check(name, words, needs, TARGET if name == "step" else None, figure))
    return checks


def side_by_side(work: Path, shrunk: bool) -> list[Check]:
    """The checks that are not timed. Those that others wait for come first, and then the slow ones."""
    train = "hf_cot train --output_dir {out} --max_eval_samples"
    on_graph = f"{train} 100 --dataset_name {{graph}}"
    short = f"--max_steps {8 if shrunk else 60} --warmup_steps 2"
    lora = f"{train} 4 --dataset_name {{sums}} --model_name_or_path {{inputs}}/llama --use_peft --max_new_tokens 8"
    asking = "{inputs}/llama --dataset {sums} --max-new-tokens 16 --out {out}"
    workers = "--numprocesses 4" if find_spec("xdist") and not shrunk else ""
    commands = {
        "graph": f"hf_cot data composition --out {{out}} {_GRAPH}",
        "inputs": f"benchmarks.gpu_check.inputs {{out}} {'--shrunk' if shrunk else ''}",
        "sums": "hf_cot data math --out {out} --train {inputs}/gsm8k --test {inputs}/gsm8k",
        "learner": f"{on_graph} {_LEARNER}",
        "tests": f"pytest -q -m gpu {workers} tests/training/test_gpu.py tests/interp/test_patching.py",
    }
    for name, (flags, _) in _METHODS.items():
        commands[name] = f"{on_graph} {short} --method {name} {flags}"
    for name, flags in _ANALYSES.items():
        commands[name] = f"hf_cot {name} {{learner}} --out {{out}} {flags}"
    commands |= {
        "label": "hf_cot data label {learner} --out {out}",
        "evaluate": f"hf_cot evaluate {asking} --max-samples 8 --samples 4",
        "shots": f"hf_cot evaluate {asking} --max-samples 8 --shots 2",
        "lens": "hf_cot lens {inputs}/llama 'Ann has 12 pens' --donor 'Ann has 34 pens' --back-patch -1 --out {out}",
    }
    for name, (_, tuning) in _METHODS.items():
        if tuning is not None:
            commands[f"{name}-lora"] = f"{lora} --max_steps 8 --warmup_steps 1 --method {name} {tuning}"
    return _checks(work, commands)


def timed(work: Path, shrunk: bool) -> list[Check]:
    """The benchmarks, each of which has the device to itself."""
    return _checks(
        work,
        {
            "step": f"benchmarks.training --sizes demo {'' if shrunk else '2x768'}",
            "patch_grid": "benchmarks.patching --model {inputs}/gpt2",
            "patch_heads": "benchmarks.heads --model {inputs}/gpt2",
            "generation": "benchmarks.generation --model {inputs}/llama --no-generate-batch "
            + ("--prompts 4 --new-tokens 4" if shrunk else "--prompts 1024"),
            "finetuning": "benchmarks.finetuning --model {inputs}/llama --gsm8k {inputs}/gsm8k",
        },
    )
