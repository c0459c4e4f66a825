"""The fields that make a server write what the model would. It takes any that is left out from its own settings."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class Request(NamedTuple):
    ids: list[int]
    text: str
    """The same prompt, for a server that takes no ids."""
    limit: int
    ends: list[int]
    """The ids of the tokens that end an output."""
    stop: str
    """The one among them that is expected."""
    temperature: float = 0
    seed: str | None = None


Form = Callable[[Request], dict[str, Any]]

_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
_NO_REPETITION_PENALTY = {"repetition_penalty": 1, "repeat_penalty": 1}
_FOR_ALL = {"top_k": -1, "min_p": 0, "ignore_eos": False, **_NO_PENALTIES, **_NO_REPETITION_PENALTY}
_FOR_VLLM_AND_SGLANG = {
    "min_tokens": 0,
    "skip_special_tokens": False,
    "spaces_between_special_tokens": False,
    "watermarking": False,
    "watermark": {"enabled": False},
}
_FOR_LLAMA_CPP = {
    "samplers": ["temperature"],
    "typical_p": 1,
    "top_n_sigma": -1,
    "xtc_probability": 0,
    "dry_multiplier": 0,
    "dynatemp_range": 0,
    "mirostat": 0,
    "adaptive_target": -1,
    # A request cannot remove the server's grammar, but it can make that wait for a pattern that nothing matches.
    "grammar_lazy": True,
    "grammar_triggers": [{"type": 2, "value": "(?!)"}],
    # Its own parser runs on completions too, and answers with a 500 if a token or the limit has split a character.
    "chat_parser": json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}),
}
_FOR_TRANSFORMERS = {
    "num_beams": 1,
    "top_k": 0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
}


def with_ids(request: Request) -> dict[str, Any]:
    """For vLLM, SGLang and llama.cpp, which each pass over the others' fields."""
    # llama.cpp reads no `stop_token_ids`, and without a `stop` it applies the one that it was started with.
    own = {"prompt": request.ids, "stop_token_ids": request.ends, "stop": [request.stop]}
    return own | _FOR_ALL | _FOR_VLLM_AND_SGLANG | _FOR_LLAMA_CPP


def with_generation_config(request: Request) -> dict[str, Any]:
    """For `transformers serve`, where a temperature alone does not turn sampling on."""
    config = {"do_sample": request.temperature > 0, "eos_token_id": request.ends, **_FOR_TRANSFORMERS}
    return {"prompt": request.text, "generation_config": json.dumps(config)}


def with_standard_fields(request: Request) -> dict[str, Any]:
    """For a server that refuses any field that OpenAI's protocol lacks."""
    return {"prompt": request.text, **_NO_PENALTIES}


def with_text(request: Request) -> dict[str, Any]:
    """For a server that takes no ids, and may pass over any field that OpenAI's protocol lacks."""
    return with_standard_fields(request) | _NO_REPETITION_PENALTY


# The first that a server takes is used. One that passes over fields would take a generation config, and not apply it.
FORMS = (with_ids, with_text, with_generation_config, with_standard_fields)
