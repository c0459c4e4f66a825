"""The manual: its links, its reference, and its examples, run small."""

import csv
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import typer.main
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from docs import make_reference
from hf_cot.cli.app import make_app
from hf_cot.sweeps.grid import read_sweep
from hf_cot.tasks.composition import DEMO_SETTINGS
from hf_cot.training.flags import flag_names, given_settings
from tests.reasoning_sets import EXPECTED, write_reasoning_sets
from tests.support import REPOSITORY, blocks, cli, jobs_in_this_process, needs_pinned, read, write_sums

PAGES = [
    path.relative_to(REPOSITORY).as_posix() for path in (*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"))
]
MODELS = ("HuggingFaceTB/SmolLM2-135M", "Qwen/Qwen2.5-3B", "openai-community/gpt2")
# The other analyses that take many questions by default.
SAMPLED = ("bounds", "circuit", "edges", "heads", "probe")


def commands(page, languages="sh|bash"):
    """The words after `hf-cot`. A launch of the recipe is `train`. Those in `shell` blocks are only parsed."""
    lines = "".join(blocks(page, f"(?:{languages})")).replace("\\\n", " ").splitlines()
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
    typed = [words for page in PAGES for words in commands(page, "sh|bash|shell")]
    assert len(typed) > 50
    for words in typed:
        [path] = [path for path in COMMANDS if tuple(words[: len(path)]) == path]
        if path == ("train",):
            given_settings(words[1:])
        else:
            COMMANDS[path].make_context(path[-1], words[len(path) :])


@needs_pinned("transformers", "typer")
def test_the_reference_is_what_the_code_gives():
    pages = make_reference.pages()
    for path, text in pages.items():
        assert path.read_text() == text, "Run `make docs`."
    assert not re.search(r"^## .*\n\n(?:```text\n.*\n```\n\n)?## ", pages[make_reference.FOLDER / "python.md"], re.M)


@needs_pinned("transformers")
def test_every_flag_that_a_page_names_exists():
    known = {flag for command in COMMANDS.values() for option in command.params for flag in option.opts}
    known |= {f"--{name}" for name in flag_names()} | {"--help-all", "--num_cpu_threads_per_process", "--num_processes"}
    named = {flag for page in PAGES for flag in re.findall(r"`(--[\w-]+)", (REPOSITORY / page).read_text())}
    assert len(named) > 100
    assert named - known == {"--no-", "--answer_weight"}  # a prefix, and the flag of an example


def test_the_site_builds_with_no_broken_link_and_the_guides_stay_short(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=REPOSITORY, check=True)
    assert "bridge" in (tmp_path / "concepts.html").read_text()
    guides = [REPOSITORY / "docs/concepts.md", *REPOSITORY.glob("docs/how-to/*.md")]
    assert sum(len(page.read_text().split()) for page in guides) < 10_000


@pytest.mark.parametrize("name", sorted(path.name for path in REPOSITORY.glob("examples/*.ipynb")))
def test_a_notebook_runs_small_and_ends_in_a_figure(name, tmp_path, monkeypatch, registry, no_pictures, small_defaults):
    monkeypatch.chdir(tmp_path)
    cells = [each["source"] for each in read(REPOSITORY / "examples" / name)["cells"] if each["cell_type"] == "code"]
    code = re.sub(r"STEPS = \d+", "STEPS = 2", "\n".join(map("".join, cells))).replace("rows(4000", "rows(100")
    code = code.replace('"n_embd": 64', '"n_embd": 8').replace("examples=50", "examples=4")
    if "openai-community/gpt2" in code:
        AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained("tiny")
        GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=8, n_head=2)).save_pretrained("tiny")
    code, _, last = code.replace("openai-community/gpt2", "tiny").rpartition("\n")
    Path("notebook.py").write_text(f"{code}\nshown = {last}")
    assert runpy.run_path("notebook.py")["shown"].axes


@pytest.mark.parametrize("page", ["plugins", "python", "datasets", "evaluate", "mixtures"])
def test_the_python_examples_hold(page, graph_folder, tmp_path, monkeypatch, registry, no_pictures, small_defaults):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(graph_folder, tmp_path / "data/graph")
    example = "".join(blocks(f"docs/how-to/{page}.md", "python")).replace("max_steps=600", "max_steps=2")
    example = example.replace("rows(20_000", "rows(200").replace("rows(500", "rows(20")
    assert "\nassert " in example
    (tmp_path / "example.py").write_text(example)
    runpy.run_path("example.py")


def test_the_readmes_study_goes_from_a_graph_to_its_circuit(study):
    found = read(study / "outputs/small/cot/analyses/final/circuit.json")["splits"]["test_ood"]
    assert [stage["depends_on"] for stage in found] == [["e1", "r1"], ["r2", "e2"]]
    assert (study / "outputs/small/circuit.png").read_bytes().startswith(b"\x89PNG")


def test_the_readmes_own_task_trains(tmp_path, monkeypatch, registry):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(
        blocks("README.md", "python")[1].replace("max_steps=200", "max_steps=2, n_embd=8, eval_strategy='no'")
    )
    assert runpy.run_path("example.py")["run"].scores["eval_test_ood_n"] == 200


def test_the_lens_examples_run_on_gpt2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("".join(blocks("docs/how-to/any-model.md", "python")[:2]))
    names = runpy.run_path("example.py")
    assert names["lens"].rank[0, -1, -1] < 10 < names["lens"].rank[0, 0, -1]
    assert names["found"].rank.shape == (1, 13, 13)
    assert Path("patching.png").exists()


def test_the_sweep_example_is_a_sweep(tmp_path):
    (tmp_path / "depth.yaml").write_text("".join(blocks("docs/how-to/sweeps.md", "yaml")))
    assert len(read_sweep(tmp_path / "depth.yaml").runs) == 24
    (tmp_path / "noise.yaml").write_text("".join(blocks("docs/how-to/noise.md", "yaml")))
    assert len(read_sweep(tmp_path / "noise.yaml").runs) == 12
    (tmp_path / "students.yaml").write_text("".join(blocks("docs/how-to/teachers.md", "yaml")))
    assert [run.depth for run in read_sweep(tmp_path / "students.yaml").runs] == [0, 1, 1]


@pytest.fixture
def follow(tmp_path, monkeypatch, text_model, no_pictures, small_defaults, small_tests):
    """Runs a page's commands in one folder, for two steps, on made-up files and with a tiny model for a named one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    monkeypatch.setitem(DEMO_SETTINGS, "entities", 40)
    monkeypatch.setattr("hf_cot.cli.demo.STEPS", 2)

    facts = [f"Town {head}\tr{step}\tTown {(head * step + step) % 11}" for head in range(11) for step in range(1, 7)]
    Path("graph.tsv").write_text("\n".join(["head\trelation\ttail", *facts]))
    cases = [[f"Case {n}?", f"It is case {n}.", f"rest {n}", ("cardiology", "other")[n % 3 > 0]] for n in range(20)]
    with Path("cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "reasoning", "answer", "field"], *cases])
    Path("gsm8k").mkdir()
    write_sums(Path("gsm8k/train.jsonl"), range(8))
    write_sums(Path("gsm8k/test.jsonl"), range(8, 10))
    Path("mine.yaml").write_text(blocks("docs/how-to/first-study.md", "yaml")[0].replace("[0, 1, 2]", "[0]"))
    swaps = dict.fromkeys(MODELS, str(text_model)) | dict.fromkeys(("openai/gsm8k", "meta-math/MetaMathQA"), "gsm8k")
    swaps |= {"outputs/demo/cot/checkpoint-500": "outputs/demo/cot/checkpoint-2", "100": "20", "110": "2", "200": "40"}
    swaps |= write_reasoning_sets()

    def run(*pages):
        typed = [[swaps.get(word, word) for word in words] for page in pages for words in commands(page)]
        assert typed
        for words in typed:
            if "depth.yaml" in words or "my.yaml" in words:
                continue
            words += ["--examples", 2, "--max-new-tokens", 4] if words[0] in ("faithfulness", "importance") else []
            words += ["--examples", 4] if words[0] in SAMPLED and "--examples" not in words else []
            words += ["--train-examples", 10] if words[0] == "probe" else []
            words += ["--max-samples", 4] if words[0] == "evaluate" and "--max-samples" not in words else []
            words += ["--model_name_or_path", text_model, "--use_cpu"] if "--config" in words else []
            outcome = cli(*words)
            assert outcome.code == 0, (words, outcome.err)

    return run


def test_a_study_of_ones_own_graph(follow):
    follow("docs/how-to/first-study.md")
    assert len(read("outputs/mine/hf_cot_sweep.json")["cells"]) == 3
    assert "Blaming the noise" in Path("outputs/mine/report/report.html").read_text()


def test_the_pages_that_go_on_from_the_demo(follow):
    assert cli("demo").code == 0
    follow("docs/how-to/evaluate.md", "docs/how-to/analyses.md", "docs/how-to/report.md")
    assert "The mask test" in Path("outputs/demo/report/report.html").read_text()


def test_the_page_on_real_questions(follow):
    Path("recipes").symlink_to(REPOSITORY / "recipes")
    follow("docs/how-to/own-data.md")
    assert "test_ood" in Path("outputs/cases/report/report.html").read_text()
    assert Path("models/qwen-cot/model.safetensors").exists()
    for name, (question, step, answer) in EXPECTED.items():
        rows = pq.read_table(next(Path("data", name, "chains").glob("train*"))).to_pylist()
        row = next(row for row in rows if question in row["question"])
        assert (step in map(str.strip, row["steps"]), row["answer"]) == (True, answer), row
        assert not any("think>" in each for each in row["steps"])


def test_the_pages_on_datasets_and_training(follow):
    follow("docs/how-to/datasets.md", "docs/how-to/train.md", "docs/how-to/noise.md")
    assert read("outputs/repaired/train_results.json")["sampled_tokens"]


def test_the_page_on_forms(follow):
    follow("docs/how-to/forms.md")
    assert read("outputs/tenth/eval_results.json")["eval_test_ood_direct_n"] == 4


def test_the_page_on_audits(follow):
    follow("docs/how-to/audit.md")
    assert read("outputs/cleaned/train_results.json")["train_steps"] == 2
    Path("audit.yaml").write_text(blocks("docs/how-to/audit.md", "yaml")[0])
    assert [run.depth for run in read_sweep(Path("audit.yaml")).runs] == [0, 1, 1]


def test_the_readme(follow):
    follow("README.md", "docs/how-to/any-model.md")
    assert read("outputs/sums/cot/eval_results.json")["eval_test_id_n"] == 20
