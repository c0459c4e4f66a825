"""`evaluate --server`, against `transformers serve` and against a server that fails on demand. Both are on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import hf_cot
from hf_cot.evaluation.batch import Reader
from tests.support import cli, read, refusal
from tests.training.children import free_port

KEY = "sk-never-written"
# What the scripted model writes for each question, which ends in its EOS unless it runs on.
SCRIPT = {
    3: " She has 7.\nThe answer is: 7\nThe answer is: 8\n",
    4: " The answer is: 9",
    5: " The answer is: 11" + " and a cat" * 9,
    6: " No idea.",
    7: " The answer is: 1",
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send(self, status, body):
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(text),
            "Retry-After-Ms": 1,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.send(200, {"data": [{"id": name} for name in self.server.names]})

    def do_POST(self):
        server, asked = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.log.append(asked | {"key": self.headers["Authorization"]})
        fault = server.fault(asked)
        if fault == "drop":
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        written = server.writes(asked["prompt"])[: asked["max_tokens"]]
        choice = {"text": server.tokenizer.decode(written, skip_special_tokens=True)}
        choice["finish_reason"] = "length" if len(written) == asked["max_tokens"] else "stop"
        usage = {"prompt_tokens": len(asked["prompt"]), "completion_tokens": len(written)}
        self.send(*fault or (200, {"choices": [choice], "usage": usage}))


@pytest.fixture
def server(text_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.tokenizer = tokenizer = AutoTokenizer.from_pretrained(text_model)
    server.names, server.log, server.fault = [str(text_model)], [], lambda asked: None
    server.url = f"http://127.0.0.1:{server.server_port}"

    def writes(ids):
        [text] = [text for pens, text in SCRIPT.items() if f"has {pens} pens" in tokenizer.decode(ids)]
        return [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]

    server.writes = writes
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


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
    limit = len(server.tokenizer.encode(SCRIPT[4], add_special_tokens=False)) + spare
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
    assert {asked["key"] for asked in server.log} == {f"Bearer {KEY}"}
    assert not any(KEY in path.read_text() for path in Path().rglob("*") if path.is_file())
    assert read("out/eval_settings.json")["server"] == f"{server.url}/v1"


def test_requests_run_side_by_side(server, words):
    together = threading.Barrier(5, timeout=20)
    server.fault = lambda asked: None if asked["max_tokens"] == 1 or together.wait() >= 0 else (500, {})
    assert cli(*words).code == 0


def completion(reason="stop", **usage):
    return 200, {"choices": [{"text": "", "finish_reason": reason}], "usage": {"completion_tokens": 2} | usage}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda read: (500, {"error": f"Bad {KEY}"}), "Bad ***"),
        (lambda read: (400, {"error": "too long"}), "too long"),
        (lambda read: (401, {}), "Set OPENAI_API_KEY"),
        (lambda read: (200, b"<html>"), "nothing was scored"),
        (lambda read: completion("abort", prompt_tokens=read), "no finished completion"),
        (lambda read: completion(prompt_tokens=read + 1), "adds tokens of its own"),
        (lambda read: completion("length", prompt_tokens=read), "a longer context"),
    ],
)
def test_a_failed_request_is_never_scored_and_only_the_rest_is_asked_again(server, words, fault, cause):
    def at_the_last_row(asked):
        return fault(len(asked["prompt"])) if "has 7 pens" in server.tokenizer.decode(asked["prompt"]) else None

    server.fault = at_the_last_row
    assert cause in refusal(*words, "--batch-size", 1)
    assert not Path("out/eval_results.json").exists()
    with Path("out/.server_outputs.jsonl").open("a") as file:
        file.write('\n["cut by a kill')
    server.fault, server.log = lambda asked: None, []
    assert json.loads(cli(*words, "--json").out)["eval_test_accuracy"] == 3 / 5
    assert len([asked for asked in server.log if asked["max_tokens"] > 1]) == 1
    assert not Path("out/.server_outputs.jsonl").exists()


def test_each_sample_has_a_seed_of_its_own_and_the_whole_distribution(server, words):
    assert cli(*words, "--samples", 3, "--temperature", 0.7).code == 0
    sampled = [asked for asked in server.log if asked["temperature"]]
    assert len({asked["seed"] for asked in sampled}) == 15
    assert {(asked["temperature"], asked["top_p"], asked["top_k"]) for asked in sampled} == {(0.7, 1, -1)}
    assert read("out/eval_results.json")["eval_test_pass_at_3"] == 3 / 5


def test_what_would_score_another_model_or_leak_a_key_is_refused(server, words, monkeypatch):
    server.names = ["base"]
    assert "serves base, and not" in refusal(*words)
    assert "no key in it" in refusal(*words, "--server", "http://ada:secret@127.0.0.1/v1")
    assert not server.log
    assert cli(*words, "--server-model", "base").code == 0
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "pip install openai" in refusal(*words[:-1], "other")


def test_transformers_serve_gives_the_local_predictions_and_really_samples(trained, tmp_path):
    run, port = shutil.copytree(trained, tmp_path / "runs") / "direct", free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", run, "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen([*command, "--device", "cpu", "--log-level", "error"]) as process:
        try:
            local = hf_cot.evaluate(run, max_samples=6)
            while socket.socket().connect_ex(("127.0.0.1", int(port))):
                assert process.poll() is None
                time.sleep(0.1)
            served = hf_cot.evaluate(run, max_samples=6, server=f"http://127.0.0.1:{port}")
            drawn = hf_cot.evaluate(run, max_samples=1, server=f"http://127.0.0.1:{port}", samples=4, temperature=5)
        finally:
            process.terminate()
    assert served == local
    assert served.folder != local.folder
    for path in (local.folder / "predictions").iterdir():
        assert read(served.folder / "predictions" / path.name) == read(path)
    assert len({each["output"] for each in read(drawn.folder / "predictions/test_ood.jsonl")[0]["samples"]}) > 1
    assert served.folder.name in set(hf_cot.load_results(run, evaluations=True).evaluation)


def test_a_server_that_may_ignore_the_settings_gets_a_warning(server, words):
    def takes_text_alone(asked):
        if isinstance(asked["prompt"], list):
            return 400, {}
        return completion(prompt_tokens=len(server.tokenizer.encode(asked["prompt"])))

    server.fault, server.writes = takes_text_alone, lambda prompt: []
    assert "its own top-k" in cli(*words).err


def test_rows_that_fill_the_last_position_are_refused_and_not_scored_as_cut_off(server, graph_folder):
    hf_cot.train(graph_folder, out="run", max_steps=1, n_embd=8, n_positions=5, max_eval_samples=1, eval_strategy="no")
    server.names = ["run"]
    assert "needs one more" in refusal("evaluate", "run", "--server", server.url)
