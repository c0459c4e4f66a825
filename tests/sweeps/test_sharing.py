"""Several runs on each GPU. Only the GPUs' number and their memory are pretended."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from hf_cot.cli.worker import make_calls
from hf_cot.core.cores import SHARES_GPU
from hf_cot.report.sections.methods import methods
from hf_cot.store.study import open_study
from hf_cot.sweeps.processes import Job, slots
from hf_cot.sweeps.runner import _ends
from hf_cot.sweeps.sharing import runs_per_gpu
from tests.report.studies import tables
from tests.support import TINY_MODEL, history, snapshot, train


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpus="0", gpu_gb=80, host_gb=1000, cores=64):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        monkeypatch.setattr("torch.cuda.device_count", lambda: len(gpus.split(",")))
        monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=gpu_gb * 1e9))
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=host_gb * 1e9))
        monkeypatch.setattr("hf_cot.sweeps.processes.usable_cores", lambda: cores)

    return pretend


def job(folder, name="run", **flags):
    return Job(name, [("train", flags)], folder / f"{name}.log")


def tuning(folder, model):
    return job(folder, model_name_or_path=str(model), dataset_name="rows")


def test_runs_go_round_the_visible_gpus_as_far_as_the_cores_allow(machine):
    def gpus(*arguments):
        return "".join(place["CUDA_VISIBLE_DEVICES"] for place in slots(*arguments))

    machine("3,5", cores=7)
    assert [gpus(None, 9), gpus(None, 9, 2), gpus(None, 9, 20), gpus(3, 9, 20)] == ["35", "3535", "353535", "353"]
    machine("3,5", cores=1)
    assert gpus(None, 9, 20) == "35"


def test_the_largest_model_and_the_hosts_memory_decide_how_many_share_a_gpu(machine, tmp_path):
    from transformers import Qwen2Config

    Qwen2Config().save_pretrained(large := tmp_path / "large")  # 12 billion parameters, and no weights to read
    small, papers = job(tmp_path), job(tmp_path, n_layer=8, n_embd=768)
    machine()
    assert [runs_per_gpu(jobs) for jobs in ([small], [small, papers])] == [26, 12]
    assert runs_per_gpu([small, tuning(tmp_path, large)]) == 1
    assert runs_per_gpu([Job("read", [("evaluate", {"run": str(large), "trust_remote_code": False})], tmp_path)]) == 1
    assert runs_per_gpu([tuning(tmp_path, tmp_path)]) == 1  # the run will say that it is no model
    machine("0,1", host_gb=24)
    assert runs_per_gpu([small]) == 3


def test_a_teacher_counts_and_a_model_that_cannot_be_built_stops_no_sweep(machine, tmp_path):
    from transformers import Qwen2Config, T5Config

    Qwen2Config().save_pretrained(large := tmp_path / "large")
    T5Config().save_pretrained(not_causal := tmp_path / "t5")
    Qwen2Config(num_hidden_layers=1, hidden_size=64, intermediate_size=64).save_pretrained(small := tmp_path / "small")
    machine()
    students = [job(tmp_path, method="distill", teacher=str(teacher)) for teacher in (small, large)]
    assert [runs_per_gpu([each]) for each in (tuning(tmp_path, small), *students)] == [18, 18, 1]
    assert runs_per_gpu([tuning(tmp_path, not_causal)]) == 1


# A run that needs the whole of a GPU, which it holds until a second has found that taken.
GREEDY = """
import os, sys, time
print(">>> hf_cot.train()")
if sys.argv[1] == "broken":
    sys.exit("Error: The loss became NaN.")
try:
    os.mkdir("gpu")
except FileExistsError:
    open("refused", "w")
    sys.exit("Error: Memory ran out (CUDA out of memory).")
while not os.path.exists("refused"):
    time.sleep(0.01)
os.rmdir("gpu")
"""


def test_a_run_that_finds_no_room_goes_on_alone_and_no_other_failure_is_tried_again(machine, tmp_path, monkeypatch):
    started = []

    def start(job, environment):
        started.append(job.name)
        with job.log.open("ab") as log:
            command = [sys.executable, "-uc", GREEDY, job.name]
            return subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=log, stderr=log)

    machine()
    monkeypatch.setattr("hf_cot.sweeps.places.start", start)
    jobs = [job(tmp_path, name) for name in ("a", "b", "broken")]
    assert sorted((each.name, status) for each, status in _ends(jobs, 3, None, None)) == [
        ("a", 0),
        ("b", 0),
        ("broken", 1),
    ]
    assert started in (["a", "b", "broken", "a"], ["a", "b", "broken", "b"])


def test_a_second_try_passes_over_an_evaluation_that_the_first_saved(text_model, math_folder, tmp_path):
    given = {"run": str(text_model), "dataset": str(math_folder), "max_samples": 2, "max_new_tokens": 2}
    calls = [("evaluate", given | {"out": str(tmp_path / name)}) for name in ("first", "second")]
    make_calls(calls[:1])
    saved = snapshot(tmp_path / "first")
    make_calls(calls)
    assert snapshot(tmp_path / "first") == saved
    assert (tmp_path / "second" / "eval_results.json").is_file()


def test_a_report_gives_no_seconds_for_a_run_that_has_shared_a_gpu(machine, graph_folder, tmp_path, monkeypatch):
    machine("3,5")
    assert [SHARES_GPU in slots(jobs, 9)[0] for jobs in (2, 3)] == [False, True]
    monkeypatch.undo()
    flags = f"{TINY_MODEL} --dataset_name {graph_folder} --max_eval_samples 2 --eval_steps 1 --max_steps"
    train(tmp_path / "alone", flags, 2)
    with mock.patch.dict(os.environ, {SHARES_GPU: "1"}):
        train(tmp_path / "shared", flags, 1)
    train(tmp_path / "shared", flags, 2)  # it goes on alone
    header, *rows = tables(list(methods(open_study(tmp_path))))["cost"]
    assert [row[header.index("seconds")] == "not recorded" for row in rows] == [False, True]
    assert not any("train_seconds" in entry for entry in history(tmp_path / "shared"))
