"""python write_4e20aa2.py FOLDER, in a checkout of commit 4e20aa2 with this file copied to its root.

Writes the folders that test_4e20aa2.py opens: what that release left on users' disks.
"""

import importlib
import inspect
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import typer.main

from tests.support import (
    cli,
    history,
    read,
    save_text_model,
    text_tokenizer,
    train,
    train_words,
    write_sums,
)
from tests.training.children import Child, signal_after

SCHEDULE = "--use_cpu --max_steps 4 --logging_steps 1 --warmup_steps 0 --eval_strategy no --max_eval_samples 4"
SCRATCH = f"{SCHEDULE} --dataset_name graph --n_embd 4 --n_head 1 --n_layer 1 --per_device_train_batch_size 8"
TUNED = f"{SCHEDULE} --dataset_name text --model_name_or_path model --max_new_tokens 4 --max_length 90"
RUNS = {"scratch": SCRATCH, "cot": TUNED, "direct": f"{TUNED} --reasoning direct"}
# Its prompt opens a block of thinking.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: <think>\n{% endif %}"
)
SWEEP = """\
data: {entities: 10, relations: 4, out_degree: 4, ood_fraction: 0.3}
train: {use_cpu: true, max_steps: 4, warmup_steps: 0, eval_steps: 2, max_eval_samples: 4, n_embd: 4, n_head: 1,
  n_layer: 1, per_device_train_batch_size: 8, save_strategy: "no"}
grid: {ratio: [1]}
seeds: [0, 1]
analyses: [bounds, mask]
"""
MATHS = {"command": "math", "train": "sums.jsonl", "test": "sums.jsonl", "limit": 2}


def commands(group, path=()):
    """Each command's arguments and flags, with their defaults."""
    if hasattr(group, "commands"):
        return {
            key: found for name, sub in group.commands.items() for key, found in commands(sub, (*path, name)).items()
        }
    given = {option.opts[0]: option.default for option in group.params if option.opts[0].startswith("--")}
    return {" ".join(path): {"arguments": len(group.params) - len(given), "flags": given}}


def python_names():
    """The parameters of everything that the reference calls stable, and of a task's methods."""
    from docs.make_reference import STABLE

    names = [(module, name) for module, listed in STABLE.items() for name in listed.split()]
    found = {f"{module}:{name}": getattr(importlib.import_module(module), name) for module, name in names}
    found |= {f"hf_cot:Task.{name}": method for name, method in vars(found["hf_cot:Task"]).items() if name[0] != "_"}
    return {
        name: list(inspect.signature(value).parameters) if inspect.isfunction(value) else []
        for name, value in found.items()
    }


def write_sweep_and_surface():
    from hf_cot.training.arguments import ChainArguments, ScratchArguments

    from hf_cot.cli import app
    from hf_cot.sweeps.datasets import Datasets

    Path("sweep.yaml").write_text(SWEEP)
    assert cli("sweep", "sweep.yaml", "--out", "sweep", "--jobs", 1).code == 0
    tables = {path.name: path.read_text("utf-8-sig").splitlines() for path in Path("sweep/report/tables").iterdir()}
    write_sums(Path("sums.jsonl"), range(3))
    surface = {
        "commands": commands(typer.main.get_command(app)),
        "recipe": vars(ChainArguments()) | vars(ScratchArguments()),
        "python": python_names(),
        "csv": {name: lines[0] for name, lines in sorted(tables.items())},
        "maths_folder": Datasets(Path("maths")).folder(MATHS, {}).name,
    }
    Path("surface.json").write_text(json.dumps(surface, indent=1, default=str))
    Path("sums.jsonl").unlink()
    for folder in ("sweep/report", "sweep/logs", "maths"):
        shutil.rmtree(folder)


def main():
    graph = ["--entities", 10, "--relations", 4, "--out-degree", 4, "--ood-fraction", 0.3, "--ratio", 1]
    assert cli("data", "composition", "--out", "graph", *graph).code == 0
    rows = [{"question": f"Who has {n}?", "steps": ["Ann has a cat."] * (1 + n), "answer": "Ann"} for n in range(12)]
    Path("rows.json").write_text(json.dumps(rows))
    assert cli("data", "chains", "--out", "text", "--train", "rows.json", "--style", "chat").code == 0
    save_text_model(Path("model"), hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=2)
    tokenizer = text_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained("model")

    expected = {}
    for name, flags in RUNS.items():
        train("whole", flags)
        expected[name] = {"flags": flags, "history": history(Path("whole")), "scores": read("whole/eval_results.json")}
        expected[name]["predictions"] = read(next(Path("whole/predictions").glob("test*.jsonl"))) * (name != "scratch")
        shutil.move("whole", "finished") if name == "scratch" else shutil.rmtree("whole")
        stop = signal_after, "transformers.Trainer.training_step", 2, signal.SIGTERM
        assert Child(train_words(f"unfinished/{name}", flags), Path("log"), stop).wait().code == 143
    assert cli("circuit", "finished", "--examples", 4, "--split", "test_id").code == 0
    assert cli("evaluate", "finished", "--max-samples", 1).code == 0
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    write_sweep_and_surface()

    for record in Path("unfinished").glob("*/hf_cot_run.json"):
        record.write_text(record.read_text().replace(os.getcwd(), "HERE"))
    for path in (*Path().glob("log.*"), Path("rows.json"), *Path().rglob("*.lock")):
        path.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()
