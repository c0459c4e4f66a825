"""A client for a server with the OpenAI completions protocol, such as vLLM, SGLang or llama.cpp."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.extras import import_extra

KEY = "OPENAI_API_KEY"
# The client waits half a second, and then twice as long each time, up to eight.
RETRIES = 8
_TIMEOUT_SECONDS = 3600


class Request(NamedTuple):
    ids: list[int]
    text: str
    """The same prompt, for a server that takes no ids."""
    limit: int
    ends: list[int]
    temperature: float = 0
    seed: str | None = None


class Completion(NamedTuple):
    text: str
    tokens: int
    at_limit: bool


class _Refused(HfCotError):
    """The server does not take a request of this form."""


def with_ids(request: Request) -> dict[str, Any]:
    """vLLM, SGLang and llama.cpp. Each would otherwise apply the model's own settings for sampling."""
    neutral = {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
    return {"prompt": request.ids, "stop_token_ids": request.ends, "skip_special_tokens": False, **neutral}


def with_generation_config(request: Request) -> dict[str, Any]:
    """`transformers serve`, where a temperature alone does not turn sampling on."""
    config = {"do_sample": request.temperature > 0, "top_k": 0, "repetition_penalty": 1.0, "eos_token_id": request.ends}
    return {"prompt": request.text, "generation_config": json.dumps(config)}


def with_text_alone(request: Request) -> dict[str, Any]:
    return {"prompt": request.text}


class Client:
    """The `openai` library retries a 429, a 5xx and a dropped connection. What still fails is an error."""

    def __init__(self, url: str, own_names: Sequence[str], served_name: str | None) -> None:
        self.openai = import_extra("openai", "server", "--server")
        self.url = url.rstrip("/") + ("" if urlsplit(url).path.strip("/") else "/v1")
        key = os.environ.get(KEY, "").strip()
        require(key.isascii() and key.isprintable(), f"{KEY} has characters that no key has. Set it again.")
        self.api = self.openai.OpenAI(
            base_url=self.url, api_key=key or "none", max_retries=RETRIES, timeout=_TIMEOUT_SECONDS
        )
        self.model = self._served(own_names, served_name)
        self.form: Callable[[Request], dict[str, Any]] = with_ids

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (self.openai.OpenAIError, ValueError) as error:  # a reply that is no JSON raises the second
            status, response = getattr(error, "status_code", None), getattr(error, "response", None)
            cause = " ".join((str(error) if response is None else f"{status}: {response.text}").split())
            cause = cause.replace(key, "***") if (key := os.environ.get(KEY, "").strip()) else cause
            fix = f"Set {KEY} to its key." if status in (401, 403) else "Check the server, then run this again."
            kind = _Refused if status in (400, 422) else HfCotError
            raise kind(f"A request to {self.url} failed ({cause:.300}), so nothing was scored. {fix}") from None

    def _served(self, own_names: Sequence[str], served_name: str | None) -> str:
        """A server's only model is not taken on trust: it may be the base model of the run that is to be scored."""
        with self._asking():
            listing = self.api.with_options(max_retries=3, timeout=60).get("/models", cast_to=object)
        listed = listing.get("data") if isinstance(listing, dict) else None
        require(isinstance(listed, list), f"{self.url} does not list models as such a server does. Check the address.")
        served, wanted = [model["id"] for model in listed or ()], [served_name] if served_name else own_names
        found = next((name for name in wanted if name in served), None)
        require(
            found,
            f"{self.url} serves {', '.join(served[:10]) or 'no model'}, and not {wanted[0]}. If one of those has the "
            "same weights, name it with --server-model.",
        )
        return str(found)

    def _takes(self, form: Callable[[Request], dict[str, Any]], request: Request) -> bool:
        self.form = form
        try:
            self.complete(request._replace(limit=1))
        except _Refused:
            return False
        return True

    def choose_form(self, request: Request) -> None:
        """The most exact form that the server takes. One that takes a made-up field may ignore a real one too."""
        if self._takes(with_ids, request):
            return
        ignores_fields = self._takes(lambda asked: with_text_alone(asked) | {"hf_cot_probe": True}, request)
        if ignores_fields or not self._takes(with_generation_config, request):
            self.form = with_text_alone

    def complete(self, request: Request) -> Completion:
        fields = self.form(request) | {"max_tokens": request.limit, "temperature": request.temperature, "top_p": 1}
        if request.seed is not None:
            fields["seed"] = int(hashlib.sha256(request.seed.encode()).hexdigest(), 16) % 2**31
        with self._asking():
            reply = self.api.post("/completions", body={"model": self.model, **fields}, cast_to=object)
        match reply:
            case {
                "choices": [{"text": str(text), "finish_reason": "stop" | "length" as reason}],
                "usage": {"prompt_tokens": int(read), "completion_tokens": int(written)},
            }:
                require(
                    read == len(request.ids),
                    f"{self.url} read {read} tokens in a prompt of {len(request.ids)}, so it has another tokenizer "
                    "or adds tokens of its own. Serve the model with its own tokenizer.",
                )
                require(
                    reason == "stop" or written >= request.limit,
                    f"{self.url} stopped after {written} of {request.limit} tokens. Give it a longer context.",
                )
                return Completion(text, written, reason == "length")
        raise HfCotError(
            f"{self.url} sent no finished completion with its token counts, so nothing was scored. Check the "
            "server's log, then run this again."
        )
