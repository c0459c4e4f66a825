"""A model that a server holds, with outputs that end where local ones would. Only its config and tokenizer are read."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.core.runs import SERVER_OUTPUTS
from hf_cot.evaluation.completions import Client, Completion
from hf_cot.evaluation.connection import Connection
from hf_cot.evaluation.generation import Continuation, Sampling, end_ids, generation_bar
from hf_cot.evaluation.request_forms import Request, with_ids, with_standard_fields, with_text
from hf_cot.evaluation.served_weights import check_weights
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.models.coupled import is_coupled
from hf_cot.models.loading import adapter_base, load_configs, saved_runner
from hf_cot.models.positions import position_limit
from hf_cot.models.saved import belongs_to_run, open_weights

_AT_ONCE = 32
# llama.cpp takes a token of this form for special, even if the tokenizer does not.
_LOOKS_SPECIAL = re.compile(r"<[|\uff5c].*>")


class _Journal:
    """Each completion as it arrives, so that an evaluation that was stopped asks only for the others."""

    def __init__(self, path: Path, identity: str) -> None:
        self.path, self.identity, self.lock = path, identity, threading.Lock()
        self.earlier: dict[str, Completion] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # a kill may have cut it
                key, *completion = json.loads(line)
                self.earlier[key] = Completion(*completion)
        if self.earlier:
            notify(f"Found {len(self.earlier):,} outputs from before. Those of this server and these weights are kept.")

    def get(self, request: Request, complete: Callable[[Request], Completion]) -> Completion:
        key = hashlib.sha256(json.dumps([self.identity, request]).encode()).hexdigest()
        if key in self.earlier:
            return self.earlier[key]
        completion = complete(request)
        with self.lock, self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, *completion]))
        return completion


def _special_tokens(tokenizer: Any) -> list[str]:
    """Not every added token: some tokenizers have thousands, and a server looks each up for each request."""
    added, template = tokenizer.added_tokens_decoder.values(), str(tokenizer.chat_template or "")
    return [str(each) for each in added if each.special or _LOOKS_SPECIAL.fullmatch(str(each)) or str(each) in template]


def _tuned_from(name: str) -> str | None:
    return open_weights(Path(name)).settings["model_name_or_path"] if belongs_to_run(Path(name)) else None


class ServedModel:
    """It takes a model's place in an `Evaluator`."""

    def __init__(self, name: str, typed: str, tokenizer: Any, asked: EvaluationSettings, out: Path):
        """`name` is the model's folder or repo, and `typed` what the user called it."""
        self.config, self.generation_config = load_configs(name, asked.trust_remote_code)
        require(
            not (is_coupled(self) or saved_runner(name)),
            f"{typed} needs its own method or coupled positions, which a server does not have. Leave out --server.",
        )
        self.tokenizer, self.at_once, self.has_begun = tokenizer, asked.batch_size or _AT_ONCE, False
        self.samples = asked.samples
        names = [asked.server_model] if asked.server_model else [typed, name, str(Path(name).resolve())]
        connection = Connection(str(asked.server), self.at_once)
        self.client = Client(connection, names, position_limit(self), tokenizer.eos_token_id)
        self.name, self.complete = name, partial(self.client.complete, special_tokens=_special_tokens(tokenizer))
        saved = [path.stat().st_mtime_ns for path in sorted(Path(name).glob("*.safetensors"))]
        served = f"{self.client.url} {self.client.model} {self.client.listed.weights}"
        self.journal = _Journal(out / SERVER_OUTPUTS, f"{served} {name} {saved}")

    def _as_text(self, prompt: str, ids: list[int]) -> str:
        """A server adds the BOS that a chat template has written already."""
        has_two = self.tokenizer(prompt, verbose=False)["input_ids"] == [self.tokenizer.bos_token_id, *ids]
        return prompt.removeprefix(self.tokenizer.bos_token) if has_two else prompt

    def _begin(self, requests: list[Request], closers: Sequence[str]) -> None:
        self.client.choose_form(requests[0])
        self.has_begun, form, base = True, self.client.form, adapter_base(self.name)
        check_weights(self.client, requests, is_adapter=bool(base), base=base or _tuned_from(self.name))
        for closer in (closer for closer in closers if closer in (self.tokenizer.chat_template or "")):
            kept = self.tokenizer.decode(self.tokenizer.encode(closer), skip_special_tokens=True)
            require(
                form is with_ids or closer in kept,
                f"This server drops special tokens, and the model's reply follows {closer}. Use another, such as vLLM.",
            )
        if form in (with_text, with_standard_fields):
            require(
                not self.samples,
                "This server takes only text, and its own top-k may narrow the samples. Use another, such as vLLM.",
            )
            notify("Warning: the server takes only text, so its own top-k or repetition penalty may apply.")

    def _token_ends(self, text: str) -> list[int]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [end for _, end in encoded["offset_mapping"]]

    def _continuation(
        self, request: Request, found: Completion, has_answered: Callable[[str], bool], end_id: int
    ) -> Continuation:
        """The server goes on to its limit. What follows the line that answers, or an end token, is dropped here."""
        text, cut_off, end_id = found.text, found.at_limit, end_id if found.end is None else found.end
        if found.tokens > request.limit:  # the server did not keep to the limit
            text, cut_off = text[: max(self._token_ends(text)[: request.limit], default=0)], True
        for token, end in zip(request.ends, self.tokenizer.convert_ids_to_tokens(request.ends), strict=True):
            if end and end in text:
                text, cut_off, end_id = text.partition(end)[0], False, token
        ends = self._token_ends(text)
        for start, end in zip([0, *ends], ends, strict=False):
            if "\n" in text[start:end] and has_answered(text[:end]):
                return Continuation([], False, None, text[:end])
        # Some servers say `length` when the last token that fits is the end token. One more token tells.
        has_room = len(request.ids) + request.limit < self.client.context
        if cut_off and len(ends) < request.limit == found.tokens and has_room:
            longer = self.journal.get(request._replace(limit=request.limit + 1), self.complete)
            cut_off = longer.at_limit or longer.text != text
        return Continuation([], cut_off, None if cut_off else end_id, text)

    def continue_prompts(
        self,
        prompts: list[tuple[str, list[int]]],
        limits: list[int],
        has_answered: Callable[[int, str], bool],
        progress: bool,
        end_id: int,
        sampling: Sampling | None,
        closers: Sequence[str],
    ) -> list[Continuation]:
        """As the local function, for prompts as text and as ids. The `closers` end a model's thinking."""
        ends, positions = sorted(end_ids(self, self.tokenizer, end_id)), position_limit(self)
        stop = self.tokenizer.convert_ids_to_tokens(end_id)
        requests = [
            Request(ids, self._as_text(text, ids), min(limit, positions - len(ids)), ends, stop)
            for (text, ids), limit in zip(prompts, limits, strict=True)
        ]
        require(
            all(request.limit > 0 for request in requests),
            f"A prompt takes all {positions:,} positions of the model, and a server needs one more. Remove that row.",
        )
        if sampling:
            seeded = zip(requests, sampling.seeds, strict=True)
            requests = [request._replace(temperature=sampling.temperature, seed=seed) for request, seed in seeded]
        if requests and not self.has_begun:
            self._begin(requests, closers)

        def fetch(row: int) -> tuple[int, Completion]:
            return row, self.journal.get(requests[row], self.complete)

        written = {}
        # Unlike an executor's, these threads are not waited for after a failure or Ctrl-C.
        with ThreadPool(self.at_once) as pool, generation_bar(len(requests), progress) as bar:
            for row, found in pool.imap_unordered(fetch, range(len(requests))):
                written[row] = self._continuation(requests[row], found, partial(has_answered, row), end_id)
                bar.update()
        return [written[row] for row in range(len(requests))]
