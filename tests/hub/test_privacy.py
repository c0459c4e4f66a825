"""Nothing becomes public unless the user asks for that."""

import json
import shutil
import subprocess

import pytest

from tests import support
from tests.support import REPOSITORY, TINY_MODEL, read, train_words

QUICK = f"{TINY_MODEL} --eval_strategy no --max_steps 2 --save_steps 1 --push_to_hub"


def is_empty(repo):
    return len(repo.commits) == len(repo.branches) == 1


@pytest.mark.parametrize("kind", ["dataset", "model"])
def test_a_new_repo_is_private_unless_a_public_one_is_asked_for(hub, client, published, graph_folder, kind):
    folder, client.has_curves = graph_folder if kind == "dataset" else published, False
    assert "The repo is private" in client.run("push", folder, "ada/unasked").out
    assert json.loads(client.run("push", folder, "ada/unasked", "--public", "--json").out)["private"]
    assert "The repo is public" in client.run("push", folder, "ada/asked", "--public").out
    assert (hub.repos[kind, "ada/unasked"].private, hub.repos[kind, "ada/asked"].private) == (True, False)
    assert "one of the two" in client.refusal("push", folder, "ada/asked", "--public", "--private")


def test_a_dataset_goes_to_a_public_repo_only_if_asked(hub, client, math_folder, tmp_path):
    repo, folder = hub.add("dataset", "ada/shown"), shutil.copytree(math_folder, tmp_path / "data")
    assert "--public" in client.refusal("push", folder, "ada/shown", "--overwrite")
    assert is_empty(repo)
    client.run("push", folder, "ada/shown", "--public")
    assert "hf_cot_dataset.json" in repo.files()


@pytest.mark.parametrize(
    ("settings", "source"),
    [
        ({}, {"name": "patients", "path": "../patients", "revision": None}),
        ({}, {"name": "ada/closed"}),
        ({}, {"name": "ada/on-request"}),
        ({"hub_private_repo": True}, {}),
        ({"init_from": "/runs/patients"}, {}),
        ({"model_name_or_path": "/models/tuned"}, {}),
        ({"model_name_or_path": "ada/closed"}, {}),
        ({"method": "own"}, {}),
    ],
)
def test_a_run_that_may_hold_private_rows_does_not_replace_a_public_one(
    hub, client, published, tmp_path, settings, source
):
    for kind in ("dataset", "model"):
        hub.add(kind, "ada/closed", private=True)
    hub.add("dataset", "ada/on-request", gated=True)
    repo, client.has_curves = hub.add("model", "ada/seen"), False
    client.run("push", published, "ada/seen")  # its rows are public
    before, path = dict(repo.branches), shutil.copytree(published, tmp_path / "run") / "hf_cot_run.json"
    record = read(path) | {"id": "another"}
    record["settings"] |= {"max_length": 9, "same_rows": True} | settings
    record["dataset"]["source"] |= source
    record["sources"] |= {"method_code": "0123"} if "method" in settings else {}
    path.write_text(json.dumps(record))
    assert "exists and is public" in client.refusal("push", path.parent, "ada/seen", "--overwrite")
    assert repo.branches == before


def test_training_publishes_only_if_asked(hub, client, graph_folder, tmp_path):
    words = train_words(tmp_path / "run", QUICK, "--dataset_name", graph_folder, "--hub_model_id")
    client.run(*words, "ada/kept")
    client.run(*words, "ada/given", "--hub_private_repo", "false")
    assert (hub.repos["model", "ada/kept"].private, hub.repos["model", "ada/given"].private) == (True, False)
    assert "--hub_private_repo false" in client.refusal(*words, "ada/given")


def test_a_repo_that_is_made_public_during_training_gets_nothing(hub, client, graph_folder, tmp_path):
    repo = hub.add("model", "ada/opened", private=True)

    def opens_once_training_has_begun(method, path):
        repo.private = not (tmp_path / "opened/hf_cot_run.json").exists()

    hub.fault = opens_once_training_has_begun
    outcome = client.call(support.cli, *train_words(tmp_path / "opened", QUICK, "--dataset_name", graph_folder))
    assert "has finished and is saved" in outcome.err
    assert is_empty(repo)


@pytest.mark.parametrize(("given", "private"), [({}, True), ({"hub_private_repo": False}, False)])
def test_a_tracker_is_told_to_keep_its_space_private(given, private):
    from hf_cot.training.config import build_config

    assert build_config(given).trainer.hub_private_repo is private


def test_tuning_sends_no_telemetry(text_model, math_folder, tmp_path, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **report: sent.append(report))
    flags = "--max_steps 1 --max_eval_samples 1 --max_new_tokens 1 --eval_strategy no"
    words = train_words(tmp_path / "run", flags, "--dataset_name", math_folder, "--model_name_or_path", text_model)
    assert (support.cli(*words).code, sent) == (0, [])


@pytest.mark.parametrize(
    ("variables", "words"),
    [([], []), (["PUBLIC=no"], []), (["PUBLIC=1", "RUNS=outputs/a outputs/b"], ["outputs/a", "outputs/b", "--public"])],
)
def test_make_passes_on_only_what_was_asked_for(variables, words):
    command = ["make", "--dry-run", "--silent", "--old-file=install", "publish", "NAMESPACE=ada", *variables]
    printed = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout
    assert printed.partition('publish.py "ada"')[2].replace("\\", "").split() == words
