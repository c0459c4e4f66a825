"""A client for a server with the OpenAI completions protocol, such as vLLM, SGLang or llama.cpp."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.generation.connection import Connection, Refused
from hf_cot.generation.request_forms import FORMS, Form, Request, with_ids

_KNOWN_SERVERS = ("vllm", "sglang", "llamacpp")
# Some releases of SGLang end an output this many tokens before its context is full.
KEPT_FREE = 2


class Completion(NamedTuple):
    text: str
    tokens: int
    at_limit: bool
    end: int | None = None
    """The id of the token that ended it, if the server tells."""


class Listed(NamedTuple):
    """A model as a server lists it."""

    name: str
    server: str | None
    """The kind of server, such as vllm."""
    weights: str
    """Where the server says that it loaded them from."""
    parent: str | None
    """For an adapter, the name of the model that it is applied to."""
    context: int | None

    @classmethod
    def of(cls, card: dict[str, Any]) -> "Listed":
        match card:
            case {"max_model_len": int(context)} | {"meta": {"n_ctx": int(context)}}:
                positions = context or None
            case _:
                positions = None
        return cls(card["id"], card.get("owned_by"), str(card.get("root") or card["id"]), card.get("parent"), positions)


def _find_model(connection: Connection, wanted: Sequence[str]) -> Listed:
    """A server's only model is not taken on trust: it may be the base model of the run that is to be scored."""
    listing = connection.get("models")
    cards = listing.get("data") if isinstance(listing, dict) else None
    if not (isinstance(cards, list) and all(isinstance(c, dict) and isinstance(c.get("id"), str) for c in cards)):
        raise HfCotError(f"{connection.url} does not list models as such a server does. Check the address.")
    models = {card["id"]: Listed.of(card) for card in cards}
    known = {f"{model.parent}:{name}": model for name, model in models.items() if model.parent} | models
    found = next((known[name] for name in wanted if name in known), None)
    if found is None:
        raise HfCotError(
            f"{connection.url} serves {', '.join(list(models)[:10]) or 'no model'}, and not {wanted[0]}. If one of "
            "those has the same weights, name it with --server-model."
        )
    return found._replace(context=found.context or models.get(found.parent, found).context)


class Client:
    def __init__(self, connection: Connection, names: Sequence[str], positions: int, eos_id: int) -> None:
        """The server must list one of the `names`. `positions` and `eos_id` are those of the model itself."""
        self.connection, self.url, self.eos_id = connection, connection.url, eos_id
        self.listed = _find_model(connection, names)
        self.context = min(positions, self.listed.context or positions)
        self.model = self.listed.name
        self.form: Form = with_ids
        # SGLang lists an adapter as vLLM does, but that name alone gives its parent.
        self.naming = {"model": self.model} | ({"lora_path": self.model} if self.listed.parent else {})

    def choose_form(self, request: Request) -> None:
        """A known server keeps the exact form, so that a refusal for another cause cannot lead to a looser one."""
        if self.listed.server in _KNOWN_SERVERS:
            return
        for form in FORMS:
            self.form = form
            with suppress(Refused):
                self.send(request._replace(limit=1), self.naming)
                return
        self.form = with_ids

    def send(self, request: Request, fields: dict[str, Any]) -> Any:
        """The server's reply. The `fields` must name a model."""
        room = self.context - len(request.ids)
        require(room > 0, f"A prompt fills all {self.context:,} positions of {self.url}. Give it a longer context.")
        body = {"max_tokens": min(request.limit, room), "temperature": request.temperature, "top_p": 1}
        if request.seed is not None:
            body["seed"] = int(hashlib.sha256(request.seed.encode()).hexdigest(), 16) % 2**31
        return self.connection.post("completions", self.form(request) | body | fields)

    def _end_token(self, choice: dict[str, Any]) -> int | None:
        match choice:
            case {"stop_reason": int(token)} | {"matched_stop": int(token)}:
                return token
            case {"stop_reason": None, "finish_reason": "stop"}:  # vLLM names every token but this one
                return self.eos_id
        return None

    def complete(self, request: Request, special_tokens: Sequence[str]) -> Completion:
        """llama.cpp leaves out of its text any special token that it is not asked to keep."""
        kept = {"preserved_tokens": special_tokens} if self.form is with_ids else {}
        match self.send(request, self.naming | kept):
            case {
                "choices": [{"text": str(text), "finish_reason": "stop" | "length" as reason} as choice],
                "usage": {"prompt_tokens": int(read), "completion_tokens": int(written)},
            }:
                completion = Completion(text, written, reason == "length", self._end_token(choice))
                self._check(request, read, completion)
                return completion
        raise HfCotError(
            f"{self.url} sent no finished completion with its token counts, so nothing was scored. Check the "
            "server's log, then run this again."
        )

    def _check(self, request: Request, read: int, completion: Completion) -> None:
        text, written = completion.text, completion.tokens
        require(
            read == len(request.ids),
            f"{self.url} read {read} tokens in a prompt of {len(request.ids)}, so it has another tokenizer "
            "or adds tokens of its own. Serve the model with its own tokenizer.",
        )
        kept_free = KEPT_FREE if read + written + KEPT_FREE >= self.context else 0
        require(
            not completion.at_limit or written + kept_free >= request.limit,
            f"{self.url} stopped after {written} of {request.limit} tokens. Give it a longer context and no token "
            "limit of its own, or lower --max-new-tokens.",
        )
        # The token that ends an output has no text, and a tokenizer may drop a first space.
        require(
            written > 0 if text else written <= 2,
            f"{self.url} counted {written} tokens and sent {len(text)} characters, so that is not what the model "
            "wrote, and nothing was scored. Check the server's log and its parsers, then run this again.",
        )
