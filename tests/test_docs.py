"""The manual: its links, its reference, and its examples, run small."""

import csv
import importlib
import inspect
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import hf_cot
from hf_cot.cli.app import make_app
from hf_cot.sweeps.grid import read_sweep
from hf_cot.tasks.composition import DEMO_SETTINGS
from hf_cot.training import arguments
from hf_cot.training.flags import given_settings
from tests.support import REPOSITORY, blocks, cli, jobs_in_this_process, read, write_sums

PAGES = [path.relative_to(REPOSITORY).as_posix() for path in (*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"))]
MODELS = ("HuggingFaceTB/SmolLM2-135M", "Qwen/Qwen2.5-3B", "openai-community/gpt2")


def commands(page):
    """The words after `hf-cot`. A launch of the recipe is `train`."""
    lines = "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", " ").splitlines()
    for words in (shlex.split(line, comments=True) for line in lines):
        if "recipes/sft_cot.py" in words:
            yield ["train", *(word for word in words[words.index("recipes/sft_cot.py") + 1 :] if word != "...")]
        elif words[:1] == ["hf-cot"]:
            yield words[1:]


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return {path: command}
    return {key: leaf for name, sub in command.commands.items() for key, leaf in leaves(sub, (*path, name)).items()}


COMMANDS = leaves(typer.main.get_command(make_app()))


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_to_files_and_headings_that_exist(page):
    page = REPOSITORY / page
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
    for recipe in re.findall(r"recipes/[\w./-]*\w", page.read_text()):
        assert (REPOSITORY / recipe).exists()


def test_every_command_in_the_docs_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").symlink_to(REPOSITORY / "recipes")
    (tmp_path / "my.yaml").write_text("max_steps: 1")
    typed = [words for page in PAGES for words in commands(page)]
    assert len(typed) > 50
    for words in typed:
        [path] = [path for path in COMMANDS if tuple(words[: len(path)]) == path]
        if path == ("train",):
            given_settings(words[1:])
        else:
            COMMANDS[path].make_context(path[-1], words[len(path) :])


def test_the_reference_has_every_command_flag_and_name():
    text = (REPOSITORY / "docs/reference.md").read_text()
    for path, command in COMMANDS.items():
        [row] = re.findall(rf"^\| `{' '.join(path)}`.* \| .* \| .* \|$", text, re.MULTILINE)
        flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")} - {"--json"}
        flags -= {"--all-checkpoints", "--dataset", "--out", "--trust-remote-code"} if "RUN..." in row else set()
        assert set(re.findall(r"`(--[\w-]+)`", row)) == flags, path
    listed = re.findall(r"^\| (?:`([\w.]+)` \| )?`(\w+)(?:\((.*?)\))?` \| [^|]* \|$", text.split("## Python")[1], re.M)
    assert {name for module, name, _ in listed if module == "hf_cot"} == set(hf_cot.__all__)
    for module, name, parameters in listed:
        found = getattr(importlib.import_module(module or "hf_cot.evaluation.bounds"), name)
        if names := re.findall(r"(?:^|, )(\w+)", parameters):
            assert names == list(inspect.signature(found).parameters)[: len(names)], name


@pytest.mark.parametrize("page", ["docs/plugins.md", "docs/python.md", "docs/datasets.md", "docs/evaluation.md"])
def test_the_python_examples_hold(page, graph_folder, tmp_path, monkeypatch, registry, no_pictures):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(graph_folder, tmp_path / "data/graph")
    example = "".join(blocks(page, "python")).replace("max_steps=600", "max_steps=2")
    assert "\nassert " in example
    (tmp_path / "example.py").write_text(example)
    runpy.run_path("example.py")


def test_the_readmes_study_goes_from_a_graph_to_its_circuit(study):
    [example] = blocks("README.md", "python")
    assert len([line for line in example.splitlines() if line]) <= 10
    found = read(study / "outputs/small/cot/analyses/final/circuit.json")["splits"]["test_ood"]
    assert [stage["depends_on"] for stage in found] == [["e1", "r1"], ["r2", "e2"]]
    assert (study / "outputs/small/circuit.png").read_bytes().startswith(b"\x89PNG")


def test_the_lens_examples_run_on_gpt2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("".join(blocks("docs/lens.md", "python")[:2]))
    names = runpy.run_path("example.py")
    assert names["lens"].rank[0, -1, -1] < 10 < names["lens"].rank[0, 0, -1]
    assert names["found"].rank.shape == (1, 13, 13)
    assert Path("patching.png").exists()


def test_the_sweep_example_is_a_sweep(tmp_path):
    (tmp_path / "depth.yaml").write_text(blocks("docs/sweeps.md", "yaml")[0])
    assert len(read_sweep(tmp_path / "depth.yaml").runs) == 24


@pytest.fixture
def follow(tmp_path, monkeypatch, text_model, no_pictures):
    """Runs a page's commands in one folder, for two steps, on made-up files and with a tiny model for a named one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    monkeypatch.setitem(DEMO_SETTINGS, "entities", 40)
    short = {"max_steps": 2, "max_eval_samples": 4}
    for defaults, small in (
        (arguments.SCRATCH_DEFAULTS, short | {"n_embd": 8, "warmup_steps": 0}),
        (arguments.PRETRAINED_DEFAULTS, short | {"max_new_tokens": 2}),
    ):
        for key, value in small.items():
            monkeypatch.setitem(defaults, key, value)

    facts = [f"Town {head}\tr{step}\tTown {(head * step + step) % 11}" for head in range(11) for step in range(1, 7)]
    Path("umls").mkdir()
    for name in ("graph.tsv", "umls/train.txt"):
        Path(name).write_text("\n".join(["head\trelation\ttail", *facts]))
    cases = [[f"Case {n}?", f"It is case {n}.", f"rest {n}", ("cardiology", "other")[n % 3 > 0]] for n in range(20)]
    with Path("cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "reasoning", "answer", "field"], *cases])
    Path("rare.jsonl").write_text(json.dumps({"question": "Rare?", "answer": "rest"}))
    Path("gsm8k").mkdir()
    write_sums(Path("gsm8k/train.jsonl"), range(8))
    write_sums(Path("gsm8k/test.jsonl"), range(8, 10))
    Path("mine.yaml").write_text(blocks("docs/walkthrough.md", "yaml")[0].replace("[0, 1, 2]", "[0]"))
    swaps = dict.fromkeys(MODELS, str(text_model)) | dict.fromkeys(("openai/gsm8k", "meta-math/MetaMathQA"), "gsm8k")
    swaps |= {"outputs/demo/cot/checkpoint-500": "outputs/demo/cot/checkpoint-2", "100": "2", "110": "2", "200": "40"}

    def run(*pages):
        typed = [[swaps.get(word, word) for word in words] for page in pages for words in commands(page)]
        assert typed
        for words in typed:
            words += ["--examples", 2, "--max-new-tokens", 4] if words[0] == "faithfulness" else []
            words += ["--train-examples", 10] if words[0] == "probe" else []
            words += ["--max-samples", 4] if words[0] == "evaluate" else []
            words += ["--model_name_or_path", text_model, "--use_cpu"] if "--config" in words else []
            outcome = cli(*words)
            assert outcome.code == 0, (words, outcome.err)

    return run


def test_the_walk_through(follow):
    follow("docs/walkthrough.md")
    assert len(read("outputs/mine/hf_cot_sweep.json")["cells"]) == 3
    assert "Blaming the noise" in Path("outputs/mine/report/report.html").read_text()
    assert "test_ood" in Path("outputs/cases/report/report.html").read_text()


def test_the_pages_that_go_on_from_the_demo(follow):
    assert cli("demo").code == 0
    follow("docs/evaluation.md", "docs/circuits.md", "docs/heads.md", "docs/faithfulness.md", "docs/reports.md")
    assert "The mask test" in Path("outputs/demo/report/report.html").read_text()


def test_the_pages_on_datasets_and_maths(follow):
    Path("recipes").symlink_to(REPOSITORY / "recipes")
    for name in ("outputs", "before", "after"):
        Path(f"{name}.jsonl").write_text(json.dumps({"output": "The answer is: 4", "answer": "4"}))
    follow("docs/datasets.md", "docs/maths.md", "docs/scoring.md")
    assert Path("models/qwen-cot/model.safetensors").exists()


def test_the_page_on_methods(follow):
    follow("docs/methods.md")
    assert read("outputs/repaired/train_results.json")["sampled_tokens"]


def test_the_readme_and_the_pages_on_data(follow):
    follow("README.md", "docs/own-data.md", "docs/lens.md")
    assert read("outputs/sums/cot/eval_results.json")["eval_test_id_n"] == 2
    assert read("outputs/umls/hf_cot_run.json")["finished"]
