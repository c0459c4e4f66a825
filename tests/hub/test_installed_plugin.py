"""A package beside hf_cot adds a task and an analysis, and they work everywhere."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import REPOSITORY, TINY_MODEL, read
from tests.training.children import fork_pythons, free_port
from tests.training.launched import accelerate_launch

SWEEP = """
data: {command: running_max}
train: {n_embd: 16, max_steps: 2, max_eval_samples: 2, eval_strategy: no}
grid: {length: [6]}
analyses: [{circuit: {examples: 2, split: test_id}}, {embedding_norm: {order: 1}}]
"""


def with_package(folder, *words):
    """A command in a child of the client, which from here on sees the package as installed."""
    from tests import support

    sys.path.insert(0, folder)
    fork_pythons()
    outcome = support.cli(*words)
    assert outcome.code == 0, outcome.err
    return outcome


def test_it_builds_trains_on_two_ranks_sweeps_is_traced_reported_and_pushed(hub, client, tmp_path):
    source, site = shutil.copytree(REPOSITORY / "tests/api/plugin", tmp_path / "source"), str(tmp_path / "site")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, source],
        check=True,
    )
    shutil.rmtree(source)

    client.call(with_package, site, "data", "running_max", "--length", 7, "--out", "data")
    launch = ["--config_file", REPOSITORY / "recipes/accelerate/ddp.yaml"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port(), REPOSITORY / "recipes/sft_cot.py"]
    launch += f"{TINY_MODEL} --use_cpu --max_steps 2 --dataset_name data --output_dir run --json".split()
    done = accelerate_launch(launch, tmp_path, site)
    assert done.code == 0, done.err
    assert json.loads(done.out) == read(tmp_path / "run/eval_results.json")
    assert read(tmp_path / "run/hf_cot_run.json")["settings"]["world_size"] == 2

    (tmp_path / "sweep.yaml").write_text(SWEEP)
    client.call(with_package, site, "sweep", "sweep.yaml", "--out", "swept")
    page = Path(tmp_path, "swept/report/report.html").read_text()
    assert all(text in page for text in (">Circuits</h2>", ">embedding_norm</h2>", "With order 1, code "))

    client.call(with_package, site, "push", "data", "ada/running-max")
    client.call(with_package, site, "push", "run", "ada/running-max")
    assert b"hf-cot data running_max --out DIR --length 7" in hub.repos["model", "ada/running-max"].files()["README.md"]
    pulled = client.call(with_package, site, "evaluate", "ada/running-max", "--max-samples", 20, "--json")
    assert json.loads(pulled.out) == json.loads(done.out)
