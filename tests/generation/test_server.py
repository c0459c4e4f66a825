"""`evaluate --server`, against `transformers serve` and against a server that fails on demand. Both are on loopback."""

import json
import shutil
import socket
import sys
import threading
import time
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import hf_cot
from hf_cot.generation.batch import Reader
from tests.generation.servers import SCRIPT
from tests.support import cli, needs_pinned, read, refusal
from tests.tasks.test_twohop import row_of, write_queries
from tests.training.children import forked, free_port

KEY = "sk-never-written"


@pytest.fixture
def server(serve, text_model, monkeypatch):
    monkeypatch.setenv("HF_COT_SERVER_KEY", KEY)
    return serve(text_model)


@pytest.fixture
def words(server, text_model, math_folder):
    return ["evaluate", text_model, "--dataset", math_folder, "--server", server.url, "--out", "out"]


@pytest.mark.parametrize("spare", [0, 1, 12])
def test_outputs_stop_and_are_cut_off_as_local_ones(server, words, text_model, math_folder, monkeypatch, spare):
    """With one token to spare, the EOS of the second row is the last token that fits."""
    import torch

    def scripted(reader, ids, mask, cache, unread):
        logits = torch.zeros(len(ids), len(server.tokenizer))
        for row, tokens in enumerate(ids.tolist()):
            text = server.tokenizer.decode(tokens)
            if "step by step." in text:
                done = server.tokenizer.encode(text.rpartition("step by step.")[2], add_special_tokens=False)
                logits[row, server.writes(tokens)[len(done)]] = 1
        return logits, None

    monkeypatch.setattr(Reader, "read", scripted)
    limit = len(server.tokenizer.encode(SCRIPT[25], add_special_tokens=False)) + spare
    local = hf_cot.evaluate(text_model, math_folder, out="local", max_new_tokens=limit)
    assert cli(*words, "--max-new-tokens", limit).code == 0
    assert read("out/eval_results.json") == local
    assert read("out/predictions/test.jsonl") == read("local/predictions/test.jsonl")
    assert [row["correct"] for row in read("out/predictions/test.jsonl")][:3] == [spare > 1, spare > 0, False]


def test_passing_faults_are_retried_and_the_key_is_sent_but_never_written(server, words):
    faults = [(429, {}), (500, {}), "drop", (503, b"busy")]
    server.fault = lambda asked: faults.pop() if faults and asked["max_tokens"] > 1 else None
    outcome = cli(*words, "--json")
    assert not faults
    assert json.loads(outcome.out)["eval_test_accuracy"] == 3 / 5
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert not any(KEY in path.read_text() for path in Path().rglob("*") if path.is_file())
    assert read("out/eval_settings.json")["server"] == f"{server.url}/v1"


def test_requests_run_side_by_side(server, words):
    together = threading.Barrier(5, timeout=20)
    server.fault = lambda asked: None if asked["max_tokens"] == 1 or together.wait() >= 0 else (500, {})
    assert cli(*words).code == 0


def completion(reason="stop", text="", **usage):
    return 200, {"choices": [{"text": text, "finish_reason": reason}], "usage": {"completion_tokens": 2} | usage}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda read: (500, {"error": f"Bad {KEY}"}), "Bad ***"),
        (lambda read: (400, {"error": "too long"}), "too long"),
        (lambda read: (401, {}), "Set HF_COT_SERVER_KEY"),
        (lambda read: (200, b"<html>"), "nothing was scored"),
        (lambda read: completion("abort", prompt_tokens=read), "no finished completion"),
        (lambda read: completion(prompt_tokens=read + 1), "adds tokens of its own"),
        (lambda read: completion("length", prompt_tokens=read), "a longer context"),
        (lambda read: completion(prompt_tokens=read, completion_tokens=25), "counted 25 tokens and sent 0 characters"),
        (lambda read: completion(text="5", prompt_tokens=read, completion_tokens=0), "counted 0 tokens"),
    ],
)
def test_a_failed_request_is_never_scored_and_only_the_rest_is_asked_again(server, words, fault, cause):
    def at_the_last_row(asked):
        return fault(len(asked["prompt"])) if "has 28 pens" in server.tokenizer.decode(asked["prompt"]) else None

    server.fault = at_the_last_row
    assert cause in refusal(*words, "--batch-size", 1)
    assert not Path("out/eval_results.json").exists()
    with Path("out/.kept_outputs.jsonl").open("a") as file:
        file.write('\n["cut by a kill')
    server.fault, server.log = lambda asked: None, []
    assert json.loads(cli(*words, "--json").out)["eval_test_accuracy"] == 3 / 5
    assert len([asked for asked in server.log if asked["max_tokens"] > 1]) == 1
    assert not Path("out/.kept_outputs.jsonl").exists()


def test_each_sample_has_a_seed_of_its_own_and_the_whole_distribution(server, words):
    assert cli(*words, "--samples", 3, "--temperature", 0.7).code == 0
    sampled = [asked for asked in server.log if asked["temperature"]]
    assert len({asked["seed"] for asked in sampled}) == 15
    assert {(asked["temperature"], asked["top_p"], asked["top_k"]) for asked in sampled} == {(0.7, 1, -1)}
    assert read("out/eval_results.json")["eval_test_pass_at_3"] == 3 / 5


def test_what_would_score_another_model_or_leak_a_key_is_refused(server, words):
    server.cards = [{"id": "base"}]
    assert "serves base, and not" in refusal(*words)
    assert "no key in it" in refusal(*words[:5], server.url.replace("//", "//ada:secret@"))
    assert not server.log
    assert cli(*words, "--server-model", "base").code == 0


@pytest.mark.parametrize("cards", [[{"name": "a"}], [{"id": None}], ["a"], None])
def test_a_list_of_models_without_names_is_one_line(server, words, cards):
    server.cards = cards
    assert "does not list models" in refusal(*words)


def test_a_server_gets_nothing_of_openais(server, words, monkeypatch):
    monkeypatch.delenv("HF_COT_SERVER_KEY")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret")
    assert cli(*words).code == 0
    assert "secret" not in str([server.headers, server.log])
    assert not any("Authorization" in headers for headers in server.headers)


def test_no_other_server_gets_the_key_or_a_question(serve, server, words, text_model, monkeypatch):
    other = serve(text_model)
    for name in ("http_proxy", "HTTP_PROXY", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server.fault = lambda asked: (307, {}, {"Location": f"{other.url}/v1/completions"})
    assert f"redirects to {other.url}" in refusal(*words)
    assert not other.headers


def test_two_servers_with_one_model_name_both_keep_their_scores(serve, server, text_model, math_folder):
    other = serve(text_model)
    other.script = dict.fromkeys(SCRIPT, " No idea.")
    addresses = (server.url, other.url, f"{server.url}/v1/")
    first, second, again = (hf_cot.evaluate(text_model, math_folder, server=url).folder for url in addresses)
    assert [read(folder / "eval_results.json")["eval_test_accuracy"] for folder in (first, second)] == [3 / 5, 0]
    assert again == first


def test_what_a_server_writes_past_the_limit_is_not_read(server, words):
    keeping = cli(*words[:-1], "kept", "--max-new-tokens", 9)
    server.keeps_limit = False
    assert cli(*words, "--max-new-tokens", 9).code == keeping.code == 0
    assert read("out/predictions/test.jsonl") == read("kept/predictions/test.jsonl")
    assert read("out/predictions/test.jsonl")[2]["cut_off"]


def transformers_command(words):
    sys.argv = ["transformers", *words]
    entry_points(group="console_scripts")["transformers"].load()()


@needs_pinned("transformers")  # an older server does not list the model that it was started with
def test_transformers_serve_gives_the_local_predictions_and_really_samples(trained, tmp_path):
    run, port = shutil.copytree(trained, tmp_path / "runs") / "direct", free_port()
    words = ["serve", str(run), "--host", "127.0.0.1", "--port", port, "--device", "cpu", "--log-level", "error"]
    process = forked(transformers_command, words)
    try:
        local = hf_cot.evaluate(run, max_samples=6)
        while socket.socket().connect_ex(("127.0.0.1", int(port))):
            assert process.is_alive()
            time.sleep(0.1)
        served = hf_cot.evaluate(run, max_samples=6, server=f"http://127.0.0.1:{port}")
        drawn = hf_cot.evaluate(run, max_samples=1, server=f"http://127.0.0.1:{port}", samples=4, temperature=5)
    finally:
        process.kill()
        process.join()
    assert served == local
    assert served.folder != local.folder
    for path in (local.folder / "predictions").iterdir():
        assert read(served.folder / "predictions" / path.name) == read(path)
    assert len({each["output"] for each in read(drawn.folder / "predictions/test_ood.jsonl")[0]["samples"]}) > 1
    assert served.folder.name in set(hf_cot.load_results(run, evaluations=True).evaluation)


def test_a_server_that_takes_only_text_gets_no_penalty_and_does_not_sample(server, words):
    def takes_text_alone(asked):
        if isinstance(asked["prompt"], list):
            return 400, {}
        return completion(prompt_tokens=len(server.tokenizer.encode(asked["prompt"])))

    server.fault, server.writes = takes_text_alone, lambda prompt: []
    outcome = cli(*words)
    assert (outcome.code, "its own top-k" in outcome.err) == (0, True)
    assert {"presence_penalty": 0, "frequency_penalty": 0, "repeat_penalty": 1}.items() <= server.log[-1].items()
    assert "narrow the samples" in refusal(*words[:-1], "sampled", "--samples", 2)


def test_rows_that_fill_the_last_position_are_refused_and_not_scored_as_cut_off(server, graph_folder):
    hf_cot.train(graph_folder, out="run", max_steps=1, n_embd=8, n_positions=5, max_eval_samples=1, eval_strategy="no")
    server.cards = [{"id": "run"}]
    assert "needs one more" in refusal("evaluate", "run", "--server", server.url)


@pytest.mark.usefixtures("no_pictures")
def test_faithfulness_through_a_server_loads_no_weights(server, text_model, math_folder, monkeypatch):
    """This model ignores its chain: it ends at once after a step, and says 61 whenever it is asked."""

    def writes(ids, script=None):
        text = server.tokenizer.decode(ids)
        reply = " 61" if text.endswith("is:") else "" if "So she" in text else " So she has 61 pens."
        return [*server.tokenizer.encode(reply, add_special_tokens=False), server.tokenizer.eos_token_id]

    server.writes = writes
    monkeypatch.delattr("hf_cot.models.saved.load_for_inference")
    words = ["faithfulness", text_model, "--dataset", math_folder, "--server", server.url]
    found = json.loads(cli(*words, "--json").out)
    assert (found["test_keeps_answer"], found["test_area_over_curve"]) == (1, 0)
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    server.cards = [{"id": "base"}]
    assert "serves base, and not" in refusal(*words)


def test_one_served_model_never_stands_for_several_sets_of_weights(server, graph_folder):
    flags = {"max_steps": 2, "save_steps": 1, "save_total_limit": 0, "n_embd": 8, "max_eval_samples": 1}
    hf_cot.train(graph_folder, out="run", eval_strategy="no", **flags)
    server.cards, words = [{"id": "run"}], ["faithfulness", "run", "--all-checkpoints", "--server", server.url]
    assert "one at a time" in refusal(*words, "--server-model", "run")
    assert "serves run, and not run/checkpoint-1" in refusal(*words)
    Path("sweep.yaml").write_text(repr({"analyses": [{"faithfulness": {"server": server.url}}]}))
    assert "A server holds one model" in refusal("sweep", "sweep.yaml", "--out", "sweep")


def test_twohop_is_built_from_what_a_server_knows(server, text_model):
    rows = [row_of("Mr A", "Jay", "Mu"), row_of("Mr B", "Kay", "Ox")]
    known = {f"the country of {row[0]} is": row[1] for row in rows} | {f"the capital of {r[1]} is": r[2] for r in rows}
    known["the capital of the country of Mr A is"] = "Mu"

    def writes(ids, script=None):
        reply = known.get(server.tokenizer.decode(ids, skip_special_tokens=True), "a")
        return [*server.tokenizer.encode(f" {reply}\nOx", add_special_tokens=False), server.tokenizer.eos_token_id]

    server.writes, queries = writes, write_queries(Path("q.csv"), rows)
    data = hf_cot.build("twohop", queries=queries, model=text_model, server=server.url, out="data")
    assert [data.chains.splits[split]["answer"].to_pylist() for split in ("train", "test")] == [["Mu"], ["Ox"]]
    assert not any(server.url.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())
