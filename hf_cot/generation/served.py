"""The served back end, whose outputs end where local ones would. Only the model's config and tokenizer are loaded."""

import re
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.generation.completions import KEPT_FREE, Client, Completion
from hf_cot.generation.connection import Connection
from hf_cot.generation.generator import Continuation, Generator, Prompt, Receiver
from hf_cot.generation.request_forms import Request, with_ids, with_standard_fields, with_text
from hf_cot.generation.served_weights import check_weights
from hf_cot.generation.settings import BATCH_SIZE, GenerationSettings
from hf_cot.models.chat import thinking_of
from hf_cot.models.coupled import is_coupled
from hf_cot.models.loading import adapter_base, load_configs, saved_runner
from hf_cot.models.saved import SavedModel, belongs_to_run, run_of
from hf_cot.plugins.task import CHAT

# With these, a server may apply sampling settings of its own.
_LOOSE_FORMS = (with_text, with_standard_fields)
# llama.cpp takes a token of this form for special, even if the tokenizer does not.
_LOOKS_SPECIAL = re.compile(r"<[|\uff5c].*>")


def _special_tokens(tokenizer: Any) -> list[str]:
    """Not every added token: some tokenizers have thousands, and a server looks each up for each request."""
    added, template = tokenizer.added_tokens_decoder.values(), str(tokenizer.chat_template or "")
    return [str(each) for each in added if each.special or _LOOKS_SPECIAL.fullmatch(str(each)) or str(each) in template]


class ServedGenerator(Generator):
    def __init__(self, saved: SavedModel, style: str | None, settings: GenerationSettings) -> None:
        name, typed, tokenizer = saved.name, saved.typed or saved.name, saved.tokenizer
        config, generation_config = load_configs(name, saved.trust_remote_code)
        model = SimpleNamespace(config=config, generation_config=generation_config)
        require(
            not (is_coupled(model) or saved_runner(name)),
            f"{typed} needs its own method or coupled positions, which a server does not have. Leave out --server.",
        )
        super().__init__(model, tokenizer, style, settings.batch_size or BATCH_SIZE)
        self.name, self.has_begun = name, False
        self.closers = thinking_of(tokenizer).closers if style == CHAT else ()
        names = [settings.server_model] if settings.server_model else [typed, name, str(Path(name).resolve())]
        connection = Connection(str(settings.server), self.batch_size)
        self.client = Client(connection, names, self.positions, tokenizer.eos_token_id)
        self.complete = partial(self.client.complete, special_tokens=_special_tokens(tokenizer))
        self.spare_positions = 1 + KEPT_FREE * (self.client.listed.server == "sglang")
        self.source = {"server": self.client.url, "server_model": self.client.model}

    @property
    def longest_prompt(self) -> int:
        return self.client.context - self.spare_positions

    def _as_text(self, prompt: str, ids: list[int]) -> str:
        """A server adds the BOS that a chat template has written already."""
        has_two = self.tokenizer(prompt, verbose=False)["input_ids"] == [self.tokenizer.bos_token_id, *ids]
        return prompt.removeprefix(self.tokenizer.bos_token) if has_two else prompt

    def _begin(self, requests: list[Request]) -> None:
        self.client.choose_form(requests[0])
        form, base, folder = self.client.form, adapter_base(self.name), Path(self.name)
        tuned_from = run_of(folder).settings["model_name_or_path"] if belongs_to_run(folder) else None
        check_weights(self.client, requests, is_adapter=bool(base), base=base[0] if base else tuned_from)
        for closer in (closer for closer in self.closers if closer in (self.tokenizer.chat_template or "")):
            kept = self.tokenizer.decode(self.tokenizer.encode(closer), skip_special_tokens=True)
            require(
                form is with_ids or closer in kept,
                f"This server drops special tokens, and the model's reply follows {closer}. Use another, such as vLLM.",
            )
        if form in _LOOSE_FORMS:
            notify("Warning: the server takes only text, so its own top-k or repetition penalty may apply.")
        self.has_begun = True

    def _token_ends(self, text: str) -> list[int]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [end for _, end in encoded["offset_mapping"]]

    def _continuation(self, request: Request, found: Completion, has_answered: Callable[[str], bool]) -> Continuation:
        """The server goes on to its limit. What follows the line that answers, or an end token, is dropped here."""
        text, cut_off, end_id = found.text, found.at_limit, self.end_id if found.end is None else found.end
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
            longer = self.complete(request._replace(limit=request.limit + 1))
            cut_off = longer.at_limit or longer.text != text
        return Continuation([], cut_off, None if cut_off else end_id, text)

    def _request(self, prompt: Prompt, text: str, temperature: float) -> Request:
        limit = min(prompt.limit, self.positions - len(prompt.ids))
        stop = self.tokenizer.convert_ids_to_tokens(self.end_id)
        return Request(prompt.ids, text, limit, self.ends, stop, temperature, prompt.seed)

    def write(self, prompts: dict[int, Prompt], temperature: float, receive: Receiver) -> None:
        # The samples of a long prompt are many, and tokenising it for each would take minutes.
        distinct = {prompt.text: prompt.ids for prompt in prompts.values()}
        texts = {text: self._as_text(text, ids) for text, ids in distinct.items()}
        requests = {row: self._request(prompt, texts[prompt.text], temperature) for row, prompt in prompts.items()}
        if not self.has_begun:
            self._begin(list(requests.values()))
        require(
            self.client.form not in _LOOSE_FORMS or not (temperature or self.will_sample),
            "This server takes only text, and its own top-k may narrow the samples. Use another, such as vLLM.",
        )
        # Unlike an executor's, these threads are not waited for after a failure or Ctrl-C.
        with ThreadPool(self.batch_size) as pool:
            for row, found in pool.imap_unordered(lambda row: (row, self.complete(requests[row])), requests):
                receive({row: self._continuation(requests[row], found, prompts[row].has_answered)})
