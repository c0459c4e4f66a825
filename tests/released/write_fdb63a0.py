"""python write_fdb63a0.py FOLDER MODEL, with a checkout of commit fdb63a0 on PYTHONPATH. MODEL is 4e20aa2/model.

Writes the folders that test_fdb63a0.py opens: what that release left on users' disks.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import hf_cot
from tests.support import cli, history, jobs_in_this_process, read, train, train_words, write_sums
from tests.training.children import Child, signal_after

SCHEDULE = "--use_cpu --max_steps 4 --logging_steps 1 --warmup_steps 0 --eval_strategy no"
SHAPE = "--n_embd 4 --n_head 1 --n_layer 1 --per_device_train_batch_size 8"
SCRATCH = f"{SCHEDULE} --dataset_name graph --max_eval_samples 4 {SHAPE}"
LORA = f"{SCHEDULE} --model_name_or_path model --use_peft --lora_r 1 --lora_target_modules v_proj --learning_rate 0.1"
FINISHED = {
    "first": f"{SCRATCH} --save_strategy no",
    "second": f"{SCHEDULE} --init_from study/first --max_eval_samples 4 --save_strategy no",
    "lora": f"{LORA} --dataset_name maths --max_new_tokens 4 --save_strategy no",
}
# The runs on text have the default limits, under which one of their rows is too long.
UNFINISHED = {
    "scratch": SCRATCH,
    "internalize": f"{SCRATCH} --method internalize".replace("--max_steps 4", "--max_steps 8"),
    "cot": f"{LORA} --dataset_name text",
    "direct": f"{LORA} --dataset_name text --reasoning direct",
}
# Trained for long enough that their outputs differ by question, and some are right.
LEARNING = f"{SCHEDULE} --n_embd 16 --n_head 2 --n_layer 1 --per_device_train_batch_size 32 --learning_rate 0.02"
LEARNING = LEARNING.replace("--max_steps 4", "--max_steps 40") + " --max_eval_samples 8 --save_strategy no"
METHODS = {
    "plain": f"{LEARNING} --dataset_name graph",
    "coupled": f"{LEARNING} --dataset_name sums",
    "latent": f"{LEARNING} --dataset_name graph --method latent",
}
SAMPLING = {"max_samples": 8, "samples": 4, "temperature": 0.7}
UNFINISHED_METHODS = {
    "coupled": SCRATCH.replace("graph", "sums"),
    "latent": f"{SCRATCH} --method latent".replace("--max_steps 4", "--max_steps 8"),
    "rejection": f"{SCHEDULE} --init_from methods/plain --max_eval_samples 4 --per_device_train_batch_size 8 "
    "--method rejection --rounds 2 --num_generations 4".replace("--max_steps 4", "--max_steps 6"),
}
SWEEP = """\
data: {command: chains, train: doses.json, style: chat}
train: {use_cpu: true, max_steps: 4, logging_steps: 1, warmup_steps: 0, eval_strategy: "no", max_new_tokens: 4,
  model_name_or_path: model, use_peft: true, lora_r: 1, lora_target_modules: v_proj, learning_rate: 0.1,
  save_steps: 2, save_total_limit: 1}
seeds: [0, 1]
untuned: true
"""
STEP = "transformers.Trainer.training_step"


def sweep_in_this_process():
    import hf_cot.sweeps.runner

    hf_cot.sweeps.runner.run_jobs = jobs_in_this_process


def write_datasets():
    graph = ["--entities", 10, "--relations", 4, "--out-degree", 4, "--ood-fraction", 0.3, "--ratio", 1]
    assert cli("data", "composition", "--out", "graph", *graph).code == 0
    write_sums(Path("train.jsonl"), range(8))
    write_sums(Path("test.jsonl"), range(8, 10))
    assert cli("data", "math", "--out", "maths", "--train", "train.jsonl", "--test", "test.jsonl").code == 0
    # That release stored these answers without their unit.
    rows = [
        {"question": f"Dose {n}?", "steps": ["Add one."] * (1 + n % 3 + 120 * (n == 5)), "answer": f"{n + 1} mg"}
        for n in range(12)
    ]
    Path("doses.json").write_text(json.dumps(rows))
    assert cli("data", "chains", "--out", "text", "--train", "doses.json", "--style", "chat").code == 0


def ending(run):
    """What a run that was never stopped ends with."""
    predictions = read(min(run.glob("predictions/test*.jsonl")))
    return {
        "history": history(run),
        "train_rows": read(run / "train_results.json")["train_rows"],
        "scores": read(run / "eval_results.json"),
        "prompts": [row["prompt"] for row in predictions],
    }


def write_study():
    for name, flags in FINISHED.items():
        train(f"study/{name}", flags)
    assert cli("evaluate", "study/first", "--max-samples", 1).code == 0
    assert cli("mask", "study/first").code == 0
    assert cli("bounds", "study/first").code == 0
    assert cli("evaluate", "model", "--dataset", "maths", "--max-new-tokens", 4).code == 0
    asked = {"scores": {}, "evaluations": {"evaluations": True}, "mask": {"analysis": "mask"}}
    columns = ["run", "split", "measure", "value"]
    tidy = {name: hf_cot.load_results("study", **keywords)[columns] for name, keywords in asked.items()}
    return {name: frame.to_csv(index=False).splitlines() for name, frame in tidy.items()}


def write_unfinished(name, flags):
    train("whole", flags)
    expected = {"flags": flags} | ending(Path("whole"))
    shutil.rmtree("whole")
    stop = signal_after, STEP, 2, signal.SIGTERM
    assert Child(train_words(f"unfinished/{name}", flags), Path("log"), stop).wait().code == 143
    return expected


def write_methods():
    sums = ["--digits", 2, "--test-digits", 3, "--style", "coupled", "--train-rows", 60, "--test-rows", 4]
    assert cli("data", "arithmetic", "--out", "sums", *sums).code == 0
    for name, flags in METHODS.items():
        train(f"methods/{name}", flags)
    sampled = hf_cot.evaluate("methods/plain", **SAMPLING)
    frame = hf_cot.load_results("methods", evaluations=True)[["run", "split", "measure", "value"]]
    return {
        "methods": METHODS,
        "sampled": {"settings": SAMPLING, "scores": sampled, "tidy": frame.to_csv(index=False).splitlines()},
        "unfinished": {name: write_unfinished(name, flags) for name, flags in UNFINISHED_METHODS.items()},
    }


def write_sweep():
    Path("sweep.yaml").write_text(SWEEP)
    assert Child(["sweep", "sweep.yaml", "--out", "whole"], Path("log"), (sweep_in_this_process,)).wait().code == 0
    expected = ending(Path("whole/runs/seed=1"))
    faults = (sweep_in_this_process,), (signal_after, STEP, 7)
    assert Child(["sweep", "sweep.yaml", "--out", "sweep"], Path("log"), *faults).wait().code == -signal.SIGKILL
    for folder in ("whole", "sweep/logs", "sweep/runs/seed=0/checkpoint-4"):
        shutil.rmtree(folder)
    return expected


def main(model):
    shutil.copytree(model, "model")
    write_datasets()
    expected = {"finished": FINISHED, "tidy": write_study()}
    expected |= write_methods()
    expected["unfinished"] |= {name: write_unfinished(name, flags) for name, flags in UNFINISHED.items()}
    expected["sweep"] = write_sweep()
    Path("expected.json").write_text(json.dumps(expected, indent=1))

    shutil.rmtree("model")
    for path in (*Path().glob("log.*"), *Path().glob("*.jsonl"), *Path().rglob("*.lock")):
        path.unlink()
    here = os.getcwd().encode()
    for path in Path().rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes().replace(here, b"HERE"))


if __name__ == "__main__":
    base_model = Path(sys.argv[2]).resolve()
    os.chdir(sys.argv[1])
    main(base_model)
