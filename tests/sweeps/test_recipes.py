"""The shipped sweeps: the settings of each as written, and a few steps of each kind, shrunk."""

import csv
import json

import pytest
import yaml

from hf_cot.core.yaml_files import read_yaml
from hf_cot.sweeps.grid import read_sweep
from hf_cot.tasks.composition.builder import CompositionSettings
from hf_cot.tasks.twohop import builder
from hf_cot.training.config import resolve
from hf_cot.training.flags import typed_settings
from tests.support import REPOSITORY, cli, jobs_in_this_process, read

RECIPES = {
    f"{path.parent.name}/{path.stem}": path
    for folder in ("paper", "cpu", "beyond", "sweeps", "tasks", "methods", "studies")
    for path in sorted(REPOSITORY.glob(f"recipes/{folder}/*.yaml"))
}
SECTIONS = {
    "figure1": "Bounds",
    "circuits": "Circuits",
    "noise": "Blaming the noise",
    "three_hops": "Questions in parts",
    "gradients": "Gradients",
    "mask": "The mask test",
    "table4": "Beside the paper",
    "twohop": "Beside the paper",
}
# What a method's settings have to be, for a run of two steps.
SHORT_METHODS = {"end_token_from": 1, "rounds": 2, "questions_per_round": 4, "num_generations": 2}
D2 = {"n_embd": 768, "n_head": 12, "dropout": 0.1, "optimizer": "adamw", "atomic_share": 0, "learning_rate": 1e-4}
D2 |= {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 2000, "weight_decay": 0.1}
D2 |= {"per_device_train_batch_size": 512, "gradient_accumulation_steps": 1}


def test_each_of_the_papers_recipes_has_a_twin_and_a_folder_of_its_own():
    paper, cpu = ({name.split("/")[1] for name in RECIPES if name.startswith(kind)} for kind in ("paper", "cpu"))
    assert paper == cpu >= SECTIONS.keys()
    assert all(read_yaml(path)["out"] == f"outputs/{name}" for name, path in RECIPES.items() if "sweeps/" not in name)


@pytest.mark.parametrize("name", RECIPES)
def test_every_run_has_valid_settings_and_the_controlled_study_has_the_papers(name):
    sweep = read_sweep(RECIPES[name])
    for run in sweep.runs[:: len(sweep.seeds)]:
        settings = resolve(typed_settings(run.train | {"dataset_name": "data", "init_from": None}, "train"))
        assert settings["max_steps"] > 0 or settings["model_name_or_path"]
        if name.startswith("paper/") and not settings["model_name_or_path"]:
            graph = CompositionSettings(**run.data)
            assert (graph.entities, graph.relations, graph.out_degree, graph.ood_fraction) == (2000, 200, 20, 0.05)
            assert settings.items() >= D2.items()


def shrunk(recipe, small):
    """The last cell of each variant. What `small` sets wins wherever the recipe sets it."""
    for part in (recipe, *recipe.get("variants", {}).values()):
        part.update({"grid": {key: values[-1:] for key, values in part["grid"].items()}} if "grid" in part else {})
        part.update({key: value for key, value in small.items() if key in part})
    analyses = [
        {
            name: {"examples": 4}
            | ({"split": "train" if "command" in recipe["data"] else "test_id"} if name == "circuit" else {})
        }
        if name in ("circuit", "bounds", "faithfulness")
        else name
        for name in (next(iter(each)) if isinstance(each, dict) else each for each in recipe.get("analyses", []))
    ]
    return recipe | {"train": recipe["train"] | small, "seeds": [0], "analyses": analyses, "baseline": None}


@pytest.fixture
def known_queries(tmp_path, monkeypatch):
    """The tiny model knows no fact, so its answers before tuning are given."""
    rows = [[f"Mr {n}", f"Land{n}", f"Town{n}", "the country of {}", "the capital of {}", "[]", "[]"] for n in range(6)]
    header = ["e1_label", "e2_label", "e3_label", "r1_template", "r2_template", "e2_aliases", "e3_aliases"]
    with (tmp_path / "two_hop.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    known = {f"the country of {r[0]} is": r[1] for r in rows} | {f"the capital of {r[1]} is": r[2] for r in rows}
    known |= {f"the capital of the country of {row[0]} is": row[2] for row in rows[:4]}
    monkeypatch.setattr(builder, "first_lines", lambda prompts, *rest: {p: known.get(p, "") for p in prompts})


# Once shrunk, each of these is much the same as another: its twin in `paper/`, or a recipe with the same methods.
ALIKE = ("cpu/", "methods/answers_alone_demo", "methods/looped", "methods/repair", "methods/gsm8k_cpu")
ALIKE += ("methods/robust", "beyond/full_noise", "beyond/full_passes")
ALIKE += ("tasks/functions_six", "tasks/functions_rewards")
# The tests of audits, forms, transfer and baselines have sweeps such as these.
ALIKE += ("methods/audit", "studies/")
# The tests of importance go through its key.
ALIKE += ("beyond/importance",)


@pytest.mark.usefixtures("no_pictures", "small_tests")
@pytest.mark.parametrize("name", [name for name in RECIPES if not name.startswith(ALIKE)])
def test_a_recipe_runs_shrunk_and_gives_its_report(name, text_model, math_folder, known_queries, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    monkeypatch.chdir(tmp_path)
    recipe = yaml.safe_load(RECIPES[name].read_text())
    data = recipe.setdefault("data", {})
    (tmp_path / "recipes").symlink_to(REPOSITORY / "recipes")
    small = {"max_steps": 2, "max_eval_samples": 4, "eval_strategy": "no", "per_device_train_batch_size": 4}
    if name.startswith("methods/"):
        small["per_device_train_batch_size"], recipe["analyses"] = 16, []
        for part in (recipe["train"], *recipe.get("variants", {}).values()):
            part |= {key: value for key, value in SHORT_METHODS.items() if key in part}
            part |= {"gradient_accumulation_steps": 1} if "gradient_accumulation_steps" in part else {}
        recipe |= {"evaluate": {"samples": 2}} if "evaluate" in recipe else {}
        recipe["train"] |= {"chain_style": "alpaca"} if "gsm8k" in name else {}  # the tiny model has no chat template
    if "triples" in data:
        small |= {"n_embd": 8}
        facts = (f"e{head}\tr{step}\te{(head * step + step) % 11}\n" for head in range(11) for step in range(1, 9))
        (tmp_path / "umls").mkdir()
        (tmp_path / "umls/train.txt").write_text("".join(facts))
        data["ratio"] = 1
    elif name.startswith("tasks/") and name != "tasks/coupled_hops":
        small |= {"max_new_tokens": 2, "warmup_steps": 0}
        if "model_config" in recipe["train"]:
            data |= {"operations": 1, "distractors": 1, "test_rows": 1}
        else:
            small |= {"model_name_or_path": str(text_model)} if "words" in name else {"n_embd": 8}
        data |= {"train_rows": 40} if "train_rows" in data or "s5" in name else {}
        (tmp_path / "mult4x4").mkdir()
        (tmp_path / "mult4x4/test_bigbench.txt").write_text("".join(f"{n} * 1||{n} + 0 #### {n} 0\n" for n in range(9)))
    elif "command" in data:
        small |= {"model_name_or_path": str(text_model), "max_new_tokens": 2}
        recipe["train"].pop("num_train_epochs", None)
        (tmp_path / "gsm8k").mkdir()
        (tmp_path / "gsm8k/test.jsonl").write_text((math_folder.parent / "test.jsonl").read_text())
        data |= {"train": str(math_folder.parent), "test": "gsm8k"} if data["command"] == "math" else {}
    elif "words" in name:  # its own model, since the tiny one starts every name with the same token
        small |= {"warmup_steps": 0, "max_new_tokens": 2}
    else:
        small |= {"warmup_steps": 0} | ({} if "longer" in name else {"n_embd": 8, "n_head": 2, "n_layer": 2})
        data |= {"entities": 8, "relations": 20, "out_degree": 20, "ood_fraction": 0.1}
        data |= {"ratio": 1, "test_hops": [3, 6]} if "longer" in name else {}
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(shrunk(recipe, small), sort_keys=False))

    outcome = cli("sweep", "small.yaml", "--out", "out", "--json")
    assert outcome.code == 0, outcome.err
    summary = json.loads(outcome.out)
    assert len(summary["cells"]) == len(recipe.get("variants", [1]))
    for cell in summary["cells"]:
        assert read(tmp_path / "out/runs" / cell["runs"][0] / "train_results.json")["train_steps"] == 2
    assert len(summary["untuned"]) == bool(recipe.get("untuned"))
    page = (tmp_path / "out/report/report.html").read_text()
    assert f">{SECTIONS.get(name.split('/')[1], 'Scores')}</h2>" in page
    assert str(tmp_path.parent) not in page
    assert ("The answer is named" in page) == name.endswith("twohop")
    assert ("position_offset" in page) == ("position_offset" in RECIPES[name].read_text())
