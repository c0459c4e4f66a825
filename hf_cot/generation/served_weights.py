"""Whether a server answers with the weights that are to be scored, as far as it lets a client find out."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.generation.completions import Client
from hf_cot.generation.connection import Refused
from hf_cot.generation.request_forms import Request

_PROMPTS, _TOP_TOKENS, _ROUNDING = 3, 5, 1e-4
_MERGE = "Serve the result of `hf-cot merge`, and evaluate that."


def _llama_cpp_adapters(client: Client) -> list[tuple[str, float]]:
    """The path and scale of each adapter that llama.cpp applies, which it does under the base model's name."""
    if client.listed.server != "llamacpp":
        return []
    try:
        adapters = client.connection.get("/lora-adapters")
    except Refused:  # a router of several models, or a proxy that passes on only /v1
        return []
    return [(each["path"], each["scale"]) for each in adapters if isinstance(each, dict) and each.get("scale")]


def _log_probabilities(client: Client, request: Request, naming: dict[str, Any]) -> list[float]:
    """Those of the likeliest first tokens, highest first."""
    match client.send(request._replace(limit=1, temperature=0, seed=None), naming | {"logprobs": _TOP_TOKENS}):
        case {"choices": [{"logprobs": {"content": [{"top_logprobs": [_, *_] as top}, *_]}}]}:
            return sorted((token["logprob"] for token in top), reverse=True)
        case {"choices": [{"logprobs": {"top_logprobs": [dict(top), *_]}}]} if top:
            return sorted(top.values(), reverse=True)
        case {"choices": [{"logprobs": {"token_logprobs": [float(chosen), *_]}}]}:
            return [chosen]
    raise HfCotError(f"{client.url} gives no log-probabilities, which would show that it applies the adapter. {_MERGE}")


def _distance(first: list[list[float]], second: list[list[float]]) -> float:
    pairs = (pair for of_prompt in zip(first, second, strict=True) for pair in zip(*of_prompt, strict=False))
    return max(abs(one - other) for one, other in pairs)


def _check_applied(client: Client, requests: Sequence[Request], parent: dict[str, Any]) -> None:
    """A server may load an adapter and use none of it, as when its weights have names that the server does not know.

    The adapter must differ from its parent by more than either differs from itself, as it can in a busy server.
    """

    def measured(naming: dict[str, Any]) -> list[list[list[float]]]:
        rounds = [[_log_probabilities(client, request, naming) for request in requests[:_PROMPTS]] for _ in range(3)]
        return rounds[1:]  # the first fills the server's cache, and is rounded otherwise

    with_it, without = measured(client.naming), measured(parent)
    noise = max(_distance(*with_it), _distance(*without))
    require(
        min(_distance(*pair) for pair in product(with_it, without)) > 2 * noise + _ROUNDING,
        f"On {client.url}, {client.model} gives the log-probabilities of its base model, so the adapter is not "
        f"applied. {_MERGE}",
    )


def check_weights(client: Client, requests: Sequence[Request], is_adapter: bool, base: str | None) -> None:
    """`base` is the model that the evaluated one was tuned from."""
    listed, applied = client.listed, _llama_cpp_adapters(client)
    require(
        [scale for _, scale in applied] in ([], [1] * is_adapter),
        f"{client.url} applies {' and '.join(f'{path} at scale {scale:g}' for path, scale in applied)} to "
        f"{client.model}. Start it with {'one --lora, that of this run' if is_adapter else 'no --lora'}.",
    )
    if applied:
        _check_applied(client, requests, client.naming | {"lora": [{"id": 0, "scale": 0}]})
    elif listed.parent:
        _check_applied(client, requests, {"model": listed.parent})
    elif base:
        require(
            Path(listed.weights).resolve() != Path(base).resolve(),
            f"On {client.url}, {client.model} is {base}, which this model was tuned from. Serve the tuned model.",
        )
