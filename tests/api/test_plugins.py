import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot import HfCotError
from hf_cot.data.groups import size_record
from hf_cot.data.noise import add_noise
from hf_cot.data.shortcuts import shortcut_scores
from hf_cot.models.coupled import task_positions
from hf_cot.plugins.registry import METHODS
from tests.support import cli, jobs_in_this_process, read, refusal

PLUGIN = Path(__file__).parent / "plugin" / "running_max.py"
SMALL = {"n_embd": 48, "per_device_train_batch_size": 64, "learning_rate": 8e-3, "eval_strategy": "no"}


@pytest.fixture(autouse=True)
def in_a_new_folder(registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Addition(hf_cot.SymbolTask):
    """Steps and answers of several words."""

    name = "addition"

    @dataclass
    class Settings:
        carry: bool = False
        limits: tuple[int, ...] = (10,)

    def build(self, settings, rng):
        def row(a, b, c):
            return {"question": f"{a} + {b} + {c}", "steps": [" ".join(f"{a + b:02}")], "answer": f"is {max(a + b, c)}"}

        rows = [row(a, b, c) for a in range(settings.limits[0]) for b in range(10) for c in range(10)]
        rng.shuffle(rows)
        return {"train": rows[100:], "test_id": rows[:110]}


class Doubling(hf_cot.Task):
    name, styles, exact_steps = "doubling", ("plain", "coupled"), True

    def build(self, settings, rng):
        rows = [{"question": str(n), "steps": [str(2 * n)], "answer": str(4 * n)} for n in range(30)]
        return {"train": rows[:20], "test_id": rows[20:]}

    def write(self, row, reasoning, style):
        return f"{row['question']} <start>", " ".join(["", *row["steps"] * (reasoning == "cot"), row["answer"]])

    def read(self, output, style):
        *steps, answer = output.split()
        return hf_cot.Reading(steps, answer)


def test_a_task_needs_no_optional_method():
    data = hf_cot.build(Doubling())
    assert size_record(data.chains) == {"unit": "hop", "trained": [2, 2], "splits": {"train_sample": 2, "test_id": 2}}
    assert not Doubling().can("corrupter")
    with pytest.raises(HfCotError, match="has no noise"):
        add_noise(data.chains, 0.5, "steps", 0)
    with pytest.raises(HfCotError, match="no `positions` method"):
        task_positions(Doubling(), ["1", "<start>"], "cot")


def test_each_optional_method_works_without_the_others():
    class Able(Doubling):
        name = "able"

        def corrupter(self, train, ratio, target):
            return lambda row, rng: (self.step_values(train)[:1], row["answer"])

        def size(self, row):
            return len(row["question"])

        def shortcuts(self, train):
            return {"four times": lambda row: str(4 * int(row["question"]))}

    data = hf_cot.build(Able(), noise_ratio=1)
    assert Able().can("corrupter")
    assert list(data["train"]["steps"]) == [["0"]] * 20
    assert data.chains.noise["steps_eligible"] == 20
    assert size_record(data.chains)["trained"] == [1, 2]
    assert shortcut_scores(data.chains)["test_id"]["four times"] == 1


def test_a_symbol_task_leaves_out_trained_questions_and_has_noise():
    clean, noisy = hf_cot.build(Addition()), hf_cot.build("addition", noise_ratio=0.5)
    assert (len(clean["test_id"]), clean.chains.counts["test_id_questions_left_out_as_trained"]) == (100, 10)
    assert set(clean["train_sample"]["question"]) <= set(clean["train"]["question"])
    changed = [(a, b) for a, b in zip(clean["train"], noisy["train"], strict=True) if a != b]
    assert 400 < len(changed) < 500
    assert all(a["steps"] == b["clean_steps"] != b["steps"] and a["answer"] == b["answer"] for a, b in changed)
    assert list(clean["test_id"]) == list(noisy["test_id"]) != list(hf_cot.build("addition", seed=1)["test_id"])


def test_it_is_scored_as_stock_generate_writes_and_its_circuit_is_found():
    run = hf_cot.train(hf_cot.build(Addition()), out="run", max_steps=350, **SMALL)
    model, tokenizer = AutoModelForCausalLM.from_pretrained("run"), AutoTokenizer.from_pretrained("run")
    rows = run.dataset["test_id"].map(hf_cot.format_cot)
    ids = model.generate(**tokenizer(list(rows["prompt"]), return_tensors="pt"), max_new_tokens=12)
    written = tokenizer.batch_decode(ids, skip_special_tokens=True)
    right = [text == row["prompt"] + row["completion"] for text, row in zip(written, rows, strict=True)]
    assert run.scores["eval_test_id_chain_accuracy"] == sum(right) / len(right) > 0.8

    first, second = hf_cot.analyze(run, "circuit", split="test_id")["splits"]["test_id"]
    assert first["accuracy"]["share"] * second["accuracy"]["share"] == pytest.approx(sum(right) / len(right))
    assert first["depends_on"] == ["q1", "q2"]
    assert "q3" in second["depends_on"]
    shutil.rmtree("data")
    assert hf_cot.evaluate(run) == run.scores
    assert "needs a graph" in refusal("bounds", "run")


def test_settings_give_flags_help_and_a_command_that_rebuilds():
    hf_cot.register_task(Addition())
    assert cli("data", "addition", "--out", "a", "--carry", "--limits", 4, "--limits", 2, "--seed", 3).code == 0
    assert read("a/hf_cot_dataset.json")["build"]["settings"].items() >= {"carry": True, "limits": [4, 2]}.items()
    command = next(line for line in Path("a/README.md").read_text().splitlines() if line.startswith("hf-cot"))
    assert cli(*command.split()[1:]).code == 0
    assert read("DIR/hf_cot_dataset.json") == read("a/hf_cot_dataset.json")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "1", "answer": "1"}, "needs question, steps and answer"),
        ({"question": "1", "steps": "1 2", "answer": "1"}, "must be a list"),
        ({"question": "1", "steps": [""], "answer": "1"}, "must be a text"),
        ({"question": "1 <eos>", "steps": ["1"], "answer": "1"}, "hf_cot writes itself"),
        ({"question": "1", "steps": ["1"], "answer": "1"}, "Every question of test_id occurs in training"),
    ],
)
def test_rows_that_will_not_do_are_named(row, cause):
    class Faulty(hf_cot.SymbolTask):
        name = "faulty"

        def build(self, settings, rng):
            return {"train": [row], "test_id": [row]}

    with pytest.raises(HfCotError, match=cause):
        hf_cot.build(Faulty(), out="data")
    assert not os.listdir()


@pytest.mark.parametrize("text", ["import nothing_of_the_kind", "def (", "import sys; sys.exit()", None])
def test_a_broken_plug_in_is_one_line_that_names_it(text, monkeypatch):
    if text:
        Path("broken.py").write_text(text)
    monkeypatch.setenv("HF_COT_PLUGINS", "broken.py")
    [line] = refusal("data", "composition", "--out", "data").splitlines()
    assert "The plug-in broken.py" in line


def test_without_its_plug_in_a_run_is_refused_by_name_and_still_reported(monkeypatch):
    monkeypatch.setenv("HF_COT_PLUGINS", str(shutil.copy(PLUGIN, "mine.py")))
    assert "Digits in a question." in cli("data", "running_max", "--help").out
    run = hf_cot.train(hf_cot.build("running_max"), out="run", max_steps=1, max_eval_samples=2, **SMALL)
    norm = json.loads(cli("embedding_norm", "run", "--order", 1, "--json").out)["norm"]
    assert norm == run.model.transformer.wte.weight.norm(1).item()
    hf_cot.analyze(run, "circuit", examples=2, split="test_id")

    monkeypatch.delenv("HF_COT_PLUGINS")
    del hf_cot.plugins.registry.TASKS.known["running_max"], hf_cot.plugins.registry.ANALYSES.known["embedding_norm"]
    for words in (["evaluate", "run"], ["circuit", "run"], ["data", "running_max"]):
        assert "Unknown task 'running_max'" in (message := refusal(*words))
        assert "HF_COT_PLUGINS" in message
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)
    assert cli("report", "run").code == 0
    assert f"{norm:.4g}" in Path("run/report/report.html").read_text()
    assert list(Path("run/report/figures").glob("embedding_norm*.png"))


class Scored(hf_cot.Analysis):
    name = "scored"

    @dataclass
    class Settings:
        step: int = 1

    def compute(self, run, settings):
        n = hf_cot.evaluate(run)["eval_test_id_n"]
        return {"splits": {"test_id": {"share": settings.step, "scored": n, "rows": len(run.dataset["test_id"])}}}


def test_an_analysis_sees_one_dataset_and_its_results_stay_apart(monkeypatch):
    run = hf_cot.train(hf_cot.build(Addition()), out="run", max_steps=3, max_eval_samples=2, **SMALL)
    other = hf_cot.analyze(run, Scored(), dataset=hf_cot.build("addition", limits=5))["splits"]["test_id"]
    assert other["scored"] == other["rows"] != 100
    shutil.rmtree("run/analyses")

    hf_cot.analyze(run, "scored", step=1), hf_cot.analyze(run, "scored", step=2)
    found = hf_cot.load_results(run, "scored")
    assert set(found.measure) == {"share", "scored", "rows"}
    assert sorted(found.query("measure == 'share' and final")[["analysis.step", "step", "value"]].values.tolist()) == [
        [1, 3, 1],
        [2, 3, 2],
    ]

    monkeypatch.setattr(Scored, "compute", lambda self, run, settings: {"edited": 1})
    monkeypatch.setattr(Scored, "draw", lambda self, result, ax: 1 / 0, raising=False)
    with pytest.raises(ZeroDivisionError):
        hf_cot.analyze(run, "scored")
    assert hf_cot.load_results(run, "scored").groupby("code").measure.first().isin(["edited"]).sum() == 1
    monkeypatch.setattr(Scored, "rows", lambda self, result: [{"score": 1}], raising=False)
    with pytest.raises(HfCotError, match="`measure` and `value`"):
        hf_cot.analyze(run, "scored")


def test_a_users_method_is_run_as_trained_in_a_sweep_after_an_earlier_variant(graph_folder, monkeypatch, no_pictures):
    class Repeating(hf_cot.Runner):
        def __init__(self, model, tokenizer, state):
            super().__init__("repeat", model, state)

        def asked(self, prompt):
            return prompt * self.state["times"]

    class Trainer(hf_cot.MethodTrainer):
        def examples(self, stage):
            return [each._replace(prompt=self.runner.asked(each.prompt)) for each in super().examples(stage)]

    class Repeat(hf_cot.Method):
        name, runner = "repeat", Repeating

        @dataclass
        class Settings:
            times: int = 2

        def trainer(self, config, data, settings):
            trainer = Trainer(config, data, settings)
            trainer.runner = Repeating(trainer.model, trainer.processing_class, {"times": settings.times})
            return trainer

    hf_cot.register_method(Repeat())
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    Path("sweep.yaml").write_text(f"""
train: {{dataset_name: {graph_folder}, n_embd: 8, max_steps: 2, max_eval_samples: 3, eval_strategy: "no"}}
variants:
  first: {{}}
  second: {{method: repeat, init_from: first, grid: {{times: [3]}}}}
evaluate: {{samples: 2}}
seeds: [0, 1]
""")
    assert cli("sweep", "sweep.yaml", "--out", "out").code == 0
    page = Path("out/report/report.html").read_text()
    assert cli("sweep", "sweep.yaml", "--out", "out").err.count("had finished already") == 4
    run = hf_cot.load_run("out/runs/times=3,variant=second,seed=1")
    assert Path(run.settings["init_from"]).name == "variant=first,seed=1"
    first = run.predictions("test_id").iloc[0]
    assert first["prompt"] == " ".join([first["question"]] * 3)
    assert all(text in page for text in ("pass@2", "tokens, with earlier runs", ">repeat<"))
    assert str(Path.cwd()) not in page

    del METHODS.known["repeat"]
    assert cli("report", "out").code == 0
    assert "Unknown method 'repeat'" in refusal("evaluate", run.folder)
