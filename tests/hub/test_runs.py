import json
import shutil

from huggingface_hub import ModelCard

from tests import support
from tests.hub import stock
from tests.hub.server import DROP, WRITE_TOKEN
from tests.support import TINY_MODEL, is_pinned, read, snapshot, train_words

QUICK = f"{TINY_MODEL} --eval_strategy no --save_steps 1 --push_to_hub"


def assert_nothing_private(repo, *folders):
    for files in repo.commits.values():
        for name, content in files.items():
            assert not name.endswith((".bin", ".pt", ".pth", ".pkl"))
            assert not content.startswith((b"\x80\x02", b"\x80\x04", b"\x80\x05", b"PK\x03\x04")), name
            for secret in (WRITE_TOKEN, "../", *(str(folder.parent)[1:] for folder in folders)):
                assert name.endswith((".safetensors", ".png")) or secret.encode() not in content, (name, secret)


def record(repo, revision="main"):
    return json.loads(repo.files(revision)["hf_cot_run.json"])


def test_the_round_trip_gives_the_same_logits(hub, client, published):
    repo = hub.repos["model", "ada/run"]
    assert set(repo.branches) == {"main", "step-2", "step-4"}
    early, final = client.call(stock.logits, "ada/run", "step-2"), client.call(stock.logits, "ada/run")
    assert early == client.call(stock.logits, str(published / "checkpoint-2"))
    assert final == client.call(stock.logits, str(published)) != early
    assert "eval_results.json" not in repo.files("step-2")
    assert_nothing_private(repo, published)


def test_the_card_has_the_results_and_a_snippet_that_runs(hub, client, published):
    files = hub.repos["model", "ada/run"].files()
    card, results = ModelCard(files["README.md"].decode()), read(published / "eval_results.json")
    listed = {f"eval_{found.dataset_split}_{found.metric_type}": found.metric_value for found in card.data.eval_results}
    assert {"eval_test_id_accuracy", "eval_test_ood_chain_accuracy"} < listed.keys()
    assert listed.items() <= results.items()
    assert (card.data.datasets, card.data.eval_results[0].dataset_config) == (["ada/graph"], "small")
    assert files["learning_curves.png"].startswith(b"\x89PNG")
    first = read(published / "predictions/test_id.jsonl")[0]
    assert client.call(stock.snippet_output, card.text).split() == first["output"].split()
    piped = client.call(stock.generated, "ada/run", first["prompt"], 2)
    assert piped.split() == (first["prompt"].split() + first["output"].split()[:2])


def test_a_report_on_a_hub_id_pulls_results_and_no_weights(client, published, tmp_path):
    client.run("report", "ada/run")
    client.run("report", published, "--out", tmp_path / "local")
    for name in ("accuracy", "runs"):
        pulled = tmp_path / f"outputs/hub/ada/run/report/tables/{name}.csv"
        assert pulled.read_bytes() == (tmp_path / f"local/tables/{name}.csv").read_bytes()
    assert (tmp_path / "outputs/hub/ada/run/report/browser.html").is_file()
    assert not list(client.home.rglob("*.safetensors"))


def test_commands_take_revisions_write_under_outputs_and_work_offline(hub, client, published, tmp_path):
    local = shutil.copytree(published, tmp_path / "local")
    circuit = ("--all-checkpoints", "--examples", 4, "--split", "test_id", "--json")
    scores = client.run("evaluate", "ada/run", "--max-samples", 20, "--json").out
    assert json.loads(scores) == read(published / "eval_results.json")
    circuits = client.run("circuit", "ada/run", *circuit).out
    assert [found["step"] for found in json.loads(circuits)["checkpoints"]] == [2, 4]
    cache, requests = snapshot(client.home / "hub"), len(hub.log)

    assert client.run("circuit", "ada/run", *circuit, offline=True).out == circuits
    for command, *flags in (("bounds", "--examples", 4), ("lens", "e1 r1 r2")):
        pulled = client.run(command, "ada/run@step-2", *flags, "--json", offline=True).out
        assert pulled == client.run(command, local / "checkpoint-2", *flags, "--json", offline=True).out
    assert len(hub.log) == requests
    if is_pinned("huggingface_hub"):  # an older client does not turn to its cache when a connection is dropped
        hub.fault = lambda method, path: DROP
    assert client.run("evaluate", "ada/run", "--max-samples", 20, "--json").out == scores
    assert snapshot(client.home / "hub") == cache
    assert len(list(tmp_path.glob("outputs/hub/ada/run/analyses/checkpoint-*/circuit.json"))) == 2
    assert list(tmp_path.glob("outputs/hub/ada/run/evaluations/final-*/eval_results.json"))


def test_no_checkpoint_is_skipped_or_lost_when_uploads_fail(hub, client, graph_folder, tmp_path):
    folder = tmp_path / "flaky"
    words = train_words(folder, QUICK, "--max_steps", 5, "--dataset_name", graph_folder, "--hub_token", WRITE_TOKEN)
    failures = {"step-1": 500, "step-2": DROP, "step-3": 429}
    hub.fault = lambda method, path: failures.get(path.partition("/commit/partial-")[2])
    outcome = client.call(support.cli, *words, token="")
    repo = hub.repos["model", "ada/flaky"]
    assert outcome.code == 1
    assert "has finished and is saved" in outcome.err
    assert not record(repo)["finished"]
    assert {name for name in repo.branches if name.startswith("step")} == {"step-4", "step-5"}
    weights = {step: (folder / f"checkpoint-{step}/model.safetensors").read_bytes() for step in range(1, 6)}

    hub.fault, hub.log[:] = None, []
    client.run(*words, token="")
    assert {name: repo.files(name)["model.safetensors"] for name in repo.branches} == {
        **{f"step-{step}": content for step, content in weights.items()},
        "main": weights[5],
    }
    assert [path for method, path in hub.log if method == "PUT"] == []
    commits = [path.rpartition("/")[2] for _, path in hub.log if "/commit/" in path]
    assert commits == ["partial-step-1", "partial-step-2", "partial-step-3", "main"]
    assert_nothing_private(repo, folder, graph_folder)


def stopped_at_second_save(*words):
    import signal

    from tests.training.children import signal_after

    signal_after("hf_cot.training.resumable.mark_complete", 2, signal.SIGTERM)
    return support.cli(*words)


def test_a_stopped_run_is_not_published_as_finished(hub, client, graph_folder, tmp_path):
    flags = ("--max_steps", 4, "--dataset_name", graph_folder, "--hub_model_id", "ada/stopped", "--hub_private_repo")
    words = train_words(tmp_path / "run", QUICK, *flags)
    assert client.call(stopped_at_second_save, *words).code == 143
    assert "has not finished" in client.run("push", tmp_path / "run", "ada/stopped").err
    repo = hub.repos["model", "ada/stopped"]
    assert repo.private
    assert set(repo.files()) == {".gitattributes", "README.md", "hf_cot_run.json"}
    assert b"has not finished" in repo.files()["README.md"]
    assert not any(record(repo, branch)["finished"] for branch in repo.branches)
    assert "has not finished" in client.refusal("evaluate", "ada/stopped")

    client.run(*words)
    assert set(repo.branches) == {"main", *(f"step-{step}" for step in range(1, 5))}
    assert record(repo)["finished"]
    assert sorted(path.name for path in tmp_path.glob("run/checkpoint-*")) == ["checkpoint-3", "checkpoint-4"]


def test_a_repo_holds_one_run(hub, client, published, graph_folder, tmp_path):
    client.run("push", published, "ada/taken")
    client.run("push", graph_folder, "ada/linked")
    repo, flags = hub.repos["model", "ada/taken"], ("--max_steps", 1, "--dataset_name", graph_folder)
    before = dict(repo.branches)
    client.run("push", published, "ada/taken")
    assert "holds another run" in client.refusal(*train_words(tmp_path / "taken", QUICK, *flags))
    assert repo.branches == before

    client.run(*train_words(tmp_path / "taken", QUICK, *flags, "--hub_model_id", "ada/end", "--hub_strategy", "end"))
    assert set(hub.repos["model", "ada/end"].branches) == {"main"}
    client.run("push", tmp_path / "taken", "ada/taken", "--overwrite")
    assert set(repo.branches) == {"main", "step-1"}
    assert "learning_curves.png" not in repo.files()
    assert record(repo)["dataset"]["source"]["name"] == "ada/linked"
    assert "different runs" in client.refusal("circuit", "ada/run@step-2", "ada/taken@step-1")


def test_an_adapter_loads_with_stock_libraries_and_merges(hub, client, text_model, math_folder, tmp_path):
    base = hub.add("model", "ada/base")
    base.commit("v1", {path.name: path.read_bytes() for path in text_model.iterdir()})
    flags = "--use_peft --max_steps 2 --save_steps 1 --learning_rate 0.05 --warmup_steps 0 --max_new_tokens 4"
    words = train_words(tmp_path / "lora", flags, "--dataset_name", math_folder, "--push_to_hub")
    assert "hf-cot merge" in client.refusal(*words, "--model_name_or_path", text_model)
    client.run(*words, "--model_name_or_path", "ada/base@v1")
    repo = hub.repos["model", "ada/lora"]
    assert_nothing_private(repo, tmp_path / "lora", math_folder, client.home / "hub")

    client.empty_cache()
    pulled = client.call(stock.logits, "ada/lora", "step-1", True)
    assert pulled == client.call(stock.logits, str(tmp_path / "lora/checkpoint-1"), None, True)
    assert pulled != client.call(stock.logits, "ada/base", "v1")
    card = ModelCard(repo.files()["README.md"].decode())
    assert card.data.base_model == "ada/base"
    output = read(tmp_path / "lora/predictions/test.jsonl")[0]["output"]
    assert client.call(stock.snippet_output, card.text).strip() == output.strip()
    assert "--dataset" in client.refusal("evaluate", "ada/lora")
    scores = client.run("evaluate", "ada/lora", "--dataset", math_folder, "--json").out
    assert json.loads(scores) == read(tmp_path / "lora/eval_results.json")

    client.run("merge", "ada/lora@step-1", "--out", tmp_path / "merged")
    client.run("push", tmp_path / "merged", "ada/merged")
    assert client.call(stock.logits, "ada/merged") == client.call(stock.logits, str(tmp_path / "merged"))
    assert b"adapter (`checkpoint-1-" in hub.repos["model", "ada/merged"].files()["README.md"]
    base.gated = True
    client.empty_cache()
    assert "ada/base is gated" in client.refusal("lens", "ada/lora", "Ann has")


def test_a_chat_model_tuned_from_a_folder_does_not_name_it(hub, client, text_model, math_folder, tmp_path):
    base = shutil.copytree(text_model, tmp_path / "base")
    (base / "chat_template.jinja").write_text(
        "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    )
    flags = ("--model_name_or_path", base, "--dataset_name", math_folder, "--run_name", tmp_path / "name")
    client.run(
        *train_words(tmp_path / "full", "--max_steps 1 --max_new_tokens 6 --chain_style chat --push_to_hub", *flags)
    )
    repo = hub.repos["model", "ada/full"]
    assert_nothing_private(repo, base, math_folder)
    card = ModelCard(repo.files()["README.md"].decode())
    assert card.data.base_model is None
    output = read(tmp_path / "full/predictions/test.jsonl")[0]["output"]
    assert client.call(stock.snippet_output, card.text).strip() == output.strip()


def test_an_architecture_is_read_from_a_revision(hub, client, graph_folder, tmp_path):
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 12, "n_head": 2}
    hub.add("model", "ada/shape").commit("v1", {"config.json": json.dumps(config).encode()})
    flags = "--model_config ada/shape@v1 --max_steps 1 --max_eval_samples 2 --eval_strategy no"
    client.run(*train_words(tmp_path / "run", flags, "--dataset_name", graph_folder))
    assert read(tmp_path / "run/config.json")["n_embd"] == 12


def test_a_card_names_position_offsets_only_where_they_were_used(hub, client, published, graph_folder, tmp_path):
    client.run(
        *train_words(
            tmp_path / "run", TINY_MODEL, "--dataset_name", graph_folder, "--position_offset", 3, "--max_steps", 1
        )
    )
    client.run("push", tmp_path / "run", "ada/offsets")
    assert b"position_offset: 3" in hub.repos["model", "ada/offsets"].files()["README.md"]
    assert b"position_offset" not in hub.repos["model", "ada/run"].files()["README.md"]


def test_a_latent_run_is_pulled_with_its_runner_and_can_be_started_from(hub, client, graph_folder, tmp_path):
    flags = f"{TINY_MODEL} --eval_strategy no --max_steps 3 --method latent --dataset_name {graph_folder}"
    support.train(tmp_path / "first", flags)
    client.run("push", tmp_path / "first", "ada/latent")
    assert "Answering needs hf_cot" in hub.repos["model", "ada/latent"].files()["README.md"].decode()
    scores = json.loads(client.run("evaluate", "ada/latent", "--max-samples", 20, "--json").out)
    assert scores == read(tmp_path / "first/eval_results.json")
    for name, earlier in (("pulled", "ada/latent"), ("local", tmp_path / "first")):
        client.run(*train_words(tmp_path / name, flags, "--init_from", earlier))
    assert (tmp_path / "pulled/model.safetensors").read_bytes() == (tmp_path / "local/model.safetensors").read_bytes()
    assert read(tmp_path / "pulled/hf_cot_run.json")["settings"]["init_from"].startswith("ada/latent@")
    client.run("push", tmp_path / "local", "ada/after-latent")
    assert_nothing_private(hub.repos["model", "ada/after-latent"], tmp_path / "first")
