import json

import pytest

from hf_cot.core.hub.local_paths import public_config, with_short_sources
from tests.hub.server import DROP, READ_TOKEN, WRITE_TOKEN
from tests.support import TINY_MODEL, train_words


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        ("--hub_model_id ada/new", "", "needs a token, and there is none"),
        ("--hub_model_id ada/new", "made-up-wrong-token", "did not accept the token"),
        ("--hub_model_id ada/new", READ_TOKEN, "may not write to ada/new"),
        ("--hub_model_id ada/open", READ_TOKEN, "may not write to ada/open"),
        ("--hub_model_id bob/new", WRITE_TOKEN, "may not write to bob/new"),
        ("--hub_model_id ada/a/b", WRITE_TOKEN, "is not a repo id"),
        ("--hub_model_id ada/blank", WRITE_TOKEN, "exists and is public"),
        ("--hub_model_id ada/open", WRITE_TOKEN, "holds another model"),
        ("--hub_strategy checkpoint", WRITE_TOKEN, "pickle"),
        ("--hub_revision other", WRITE_TOKEN, "--hub_revision is not supported"),
    ],
)
def test_what_would_stop_a_push_is_found_before_training(hub, client, graph_folder, tmp_path, flags, token, message):
    hub.add("model", "ada/open", {"model.safetensors": b"somebody's"})
    hub.add("model", "ada/blank")
    words = train_words(tmp_path / "run", f"{TINY_MODEL} --push_to_hub {flags}", "--dataset_name", graph_folder)
    assert message in client.refusal(*words, token=token)
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(401, "token"), (403, "token may not"), (429, "limiting"), (500, "error of its own"), (DROP, "connection")],
)
def test_each_failure_of_the_hub_has_its_message(hub, client, published, graph_folder, fault, message):
    hub.fault = lambda method, path: fault
    assert message in client.refusal("push", graph_folder, "ada/failing")
    assert message in client.refusal("evaluate", "ada/run")
    assert message in client.refusal("data", "show", "ada/graph:small")


def test_what_cannot_be_pulled_is_named(hub, client, published, graph_folder):
    hub.add("model", "ada/gated", {"config.json": b"{}"}, gated=True)
    hub.add("model", "ada/plain", {"config.json": b"{}"})
    hub.add("dataset", "ada/plain", {"README.md": b"Rows."} | {"train.csv": b"a\n1\n"})
    hub.add("model", "ada/later", {"hf_cot_run.json": json.dumps({"format_version": 99}).encode()})
    hub.add("dataset", "ada/later", {"hf_cot_dataset.json": json.dumps({"format_version": 99}).encode()})
    for words, message in (
        (("evaluate", "ada/absent"), "no folder or Hub repo ada/absent"),
        (("data", "show", "ada/absent"), "no folder or Hub repo ada/absent"),
        (("mask", "ada/run@step-3"), "ada/run has no revision step-3"),
        (("data", "show", "ada/graph:small@v9"), "ada/graph has no revision v9"),
        (("data", "show", "ada/graph"), "only named variants"),
        (("data", "show", "ada/graph:small-cot"), "--reasoning chooses"),
        (("data", "show", graph_folder, "--tokenizer", "ada/gated"), "ada/gated is gated"),
        (("lens", "ada/gated", "a"), "ada/gated is gated"),
        (("blame", "ada/plain"), "is not an hf_cot run"),
        (("data", "show", "ada/plain"), "is not an hf_cot dataset"),
        (("evaluate", "ada/later"), "format version 99"),
        (("data", "show", "ada/later"), "format version 99"),
        (("push", graph_folder, "ada/later", "--overwrite"), "format version 99"),
        (("push", graph_folder, "ada/plain"), "hf_cot did not push"),
        (("push", graph_folder, "ada/graph:../up"), "cannot name a variant"),
        (("push", published / "checkpoint-2", "ada/run"), "its checkpoints go with it"),
    ):
        assert message in client.refusal(*words), words
    client.empty_cache()
    assert "HF_HUB_OFFLINE" in client.refusal("evaluate", "ada/run", offline=True)
    assert "HF_HUB_OFFLINE" in client.refusal("push", published, "ada/run", offline=True)


def test_a_model_loads_through_a_mirror_that_does_not_say_what_is_missing(hub, client, text_model):
    hub.add("model", "ada/mirrored", {path.name: path.read_bytes() for path in text_model.iterdir()})
    hub.mirror = True
    pulled, local = (client.run("lens", name, "Ann has", "--json").out for name in ("ada/mirrored", text_model))
    assert pulled == local
    assert "no folder or Hub repo ada/absent" in client.refusal("lens", "ada/absent", "Ann has")


def test_the_hubs_reason_for_a_refusal_is_passed_on(hub, client, graph_folder):
    hub.fault = lambda method, path: "/commit/" in path and 400
    assert "(400): Refused" in client.refusal("push", graph_folder, "ada/refused")


def test_without_a_connection_all_checkpoints_points_to_the_cache(hub, client):
    hub.fault = lambda method, path: DROP
    assert "HF_HUB_OFFLINE=1" in client.refusal("circuit", "ada/run", "--all-checkpoints")


@pytest.mark.parametrize(
    ("train", "test", "public"),
    [
        ("home/ada/train.csv", "mnt/bob/test.csv", "train.csv test.csv"),
        ("home/ada/x/data.csv", "mnt/bob/y/data.csv", "x/data.csv y/data.csv"),
        ("ada/sums@refs/convert/parquet", "ada/sums", "ada/sums@refs/convert/parquet ada/sums"),
    ],
)
def test_shortened_sources_stay_apart(train, test, public):
    assert with_short_sources(f"{train} {test}", [train, test]) == public


def test_a_sweep_does_not_push_its_runs_to_one_repo(client, tmp_path):
    (tmp_path / "sweep.yaml").write_text("train: {push_to_hub: true}\nseeds: [0, 1]\n")
    assert "a repo of its own" in client.refusal("sweep", tmp_path / "sweep.yaml")


def test_configs_lose_their_paths_and_keep_their_tokens():
    config = {"_name_or_path": "/home/ada/m", "vocab_file": "C:\\Users\\ada\\v.txt", "extra": {"content": "/*"}}
    public = {"_name_or_path": "local:m", "vocab_file": None, "extra": {"content": "/*"}}
    assert public_config(config) == public
    assert public_config({"base_model_name_or_path": "ada/base"}) == {"base_model_name_or_path": "ada/base"}
