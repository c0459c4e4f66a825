"""Servers on loopback whose model writes from a script. Each treats a request as its namesake's source does."""

import json
import math
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from transformers import AutoTokenizer

# What the model writes for each number of pens. An EOS follows.
SCRIPT = {
    24: " She has 49.\nThe answer is: 49\nThe answer is: 8\n",
    25: " The answer is: 51",
    26: " The answer is: 53" + " and a cat" * 9,
    27: " No idea.",
    28: " The answer is: 1",
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send(self, status, body, headers=None):
        self.server.headers.append(dict(self.headers))
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        pages = {"/v1/models": {"data": self.server.cards}, "/lora-adapters": self.server.adapters}
        self.send(200 if self.path in pages else 404, pages.get(self.path))

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.log.append(asked)
        fault = self.server.fault(asked)
        if fault == "drop":
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.send(*fault or self.server.answer(asked))


class Server(ThreadingHTTPServer):
    """It has only OpenAI's protocol. With an adapter, its model follows `tuned` in place of `script`."""

    owner, keeps_limit, context, noise = None, True, 2048, 0

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.tokenizer = f"http://127.0.0.1:{self.server_port}", AutoTokenizer.from_pretrained(model)
        self.cards, self.adapters = [{"id": str(model), "owned_by": self.owner}], []
        self.log, self.headers, self.fault, self.script, self.tuned = [], [], lambda asked: None, SCRIPT, None

    def writes(self, ids, script=None):
        [text] = [text for n, text in (script or self.script).items() if f"has {n} pens" in self.tokenizer.decode(ids)]
        return [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]

    def applies_adapter(self, asked):
        return False

    def limit(self, asked):
        return asked["max_tokens"] if self.keeps_limit else self.context

    def choice(self, asked, written):
        reason = "length" if len(written) == self.limit(asked) else "stop"
        return {"text": self.tokenizer.decode(written, skip_special_tokens=True), "finish_reason": reason}

    def logprobs(self, value):
        return {"token_logprobs": [value], "top_logprobs": [{"a": value, "b": value - 1}]}

    def answer(self, asked):
        if len(asked["prompt"]) + asked["max_tokens"] > self.context:
            return 400, {"error": "That exceeds the context."}
        tuned = self.applies_adapter(asked) and self.tuned
        written = self.writes(asked["prompt"], tuned)[: self.limit(asked)]
        choice = self.choice(asked, written)
        if asked.get("logprobs"):
            choice["logprobs"] = self.logprobs((-0.1 if tuned else -2.0) + self.noise * math.sin(len(self.log)))
        usage = {"prompt_tokens": len(asked["prompt"]), "completion_tokens": len(written)}
        return 200, {"choices": [choice], "usage": usage}


class Vllm(Server):
    owner = "vllm"

    def applies_adapter(self, asked):
        return any(card["id"] == asked["model"] and card.get("parent") for card in self.cards)

    def ended_by(self, token):
        return {"stop_reason": None if token == self.tokenizer.eos_token_id else token}

    def choice(self, asked, written):
        end = next((token for token in written if token in asked["stop_token_ids"]), None)
        kept = written if end is None else written[: written.index(end)]
        text = self.tokenizer.decode(kept, skip_special_tokens=asked.get("skip_special_tokens", True))
        return {"text": text, "finish_reason": "length" if end is None else "stop", **self.ended_by(end)}


class Sglang(Vllm):
    owner = "sglang"

    def applies_adapter(self, asked):
        return ":" in asked["model"] or asked.get("lora_path")

    def ended_by(self, token):
        return {"matched_stop": token}

    def limit(self, asked):
        return min(asked["max_tokens"], self.context - 2 - len(asked["prompt"]))


class LlamaCpp(Server):
    owner = "llamacpp"

    def applies_adapter(self, asked):
        return any(adapter["scale"] for adapter in asked.get("lora") or self.adapters)

    def logprobs(self, value):
        return {"content": [{"logprob": value, "top_logprobs": [{"logprob": value}]}]}

    def choice(self, asked, written):
        dropped = self.tokenizer.added_tokens_decoder.items()
        dropped = {token for token, added in dropped if added.content not in asked.get("preserved_tokens", ())}
        text = self.tokenizer.decode([token for token in written if token not in dropped])
        for stop in asked.get("stop", ()):
            text = text.partition(stop)[0]
        return {"text": text, "finish_reason": "stop" if self.tokenizer.eos_token_id in written else "length"}
