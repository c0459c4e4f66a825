"""A question and its reply as one exchange in a model's own chat template."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from datetime import date
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.replies import KNOWN_THINKING, Thinking

# Some templates print today's date, which would give a run other prompts tomorrow. This is Llama's own default.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\( *(["'])(.*?)\1 *\)""")
_QUESTION, _THOUGHT, _REPLY = "A question to find again", "A thought to find again", "A reply to find again"
_LAST_TAG = re.compile(r"[<\[][^<\[]*$")


class TurnEnding(NamedTuple):
    text: str
    """All that the template writes after a reply."""

    gap: str
    """The part of it before the end-of-turn token."""

    token_id: int


def _render(tokenizer: PreTrainedTokenizerBase, exchanges: list[tuple[str, ...]], **fields: Any) -> list[str]:
    """Each exchange is a user's messages and the replies, in turn. One that ends in a message gets a reply's opening.

    `fields` are further keys of a reply's message.
    """
    name = tokenizer.name_or_path or "this model"
    require(
        tokenizer.chat_template,
        f"The tokenizer of {name} has no chat template. Use an instruction model, or the `alpaca` style.",
    )
    chats = [
        [
            {"role": "assistant", "content": text, **fields} if at % 2 else {"role": "user", "content": text}
            for at, text in enumerate(exchange)
        ]
        for exchange in exchanges
    ]
    template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    try:
        return tokenizer.apply_chat_template(
            chats, tokenize=False, add_generation_prompt=len(exchanges[0]) % 2 == 1, chat_template=template
        )
    except TemplateError as error:
        raise HfCotError(f"The chat template of {name} failed ({first_line(error)}). Use the `alpaca` style.") from None


def chat_prompts(tokenizer: PreTrainedTokenizerBase, messages: list[str]) -> list[str]:
    return _render(tokenizer, [(message,) for message in messages])


def chat_prompt_after(tokenizer: PreTrainedTokenizerBase, earlier: list[tuple[str, str]], message: str) -> str:
    """The prompt of a message that follows some `earlier` ones, each with its reply."""
    [prompt] = _render(tokenizer, [(*(text for turn in earlier for text in turn), message)])
    require(
        all(reply.strip() in prompt for _, reply in earlier),
        f"The chat template of {tokenizer.name_or_path} does not keep earlier replies whole, so it cannot show "
        "examples. Use the `alpaca` style.",
    )
    return prompt


def turn_ending(tokenizer: PreTrainedTokenizerBase) -> TurnEnding:
    """The end-of-turn token is the first added token after a reply. A template that has none ends in the EOS."""
    _, found, text = _render(tokenizer, [(_QUESTION, _REPLY)])[0].rpartition(_REPLY)
    require(found, f"The chat template of {tokenizer.name_or_path} leaves out the reply. Use the `alpaca` style.")
    added = tokenizer.added_tokens_decoder
    for token_id in tokenizer(text, add_special_tokens=False)["input_ids"]:
        if token_id in added and added[token_id].content.strip():
            return TurnEnding(text, text.partition(added[token_id].content)[0], token_id)
    return TurnEnding(text, "", tokenizer.eos_token_id)


def turn_opening(tokenizer: PreTrainedTokenizerBase, *reply: str, **fields: Any) -> str:
    """What the template writes after a question: up to the end of the prompt, or up to the text of a `reply`."""
    return _render(tokenizer, [(_QUESTION, *reply)], **fields)[0].rpartition(_QUESTION)[2].partition(_REPLY)[0]


def shown_thoughts(tokenizer: PreTrainedTokenizerBase) -> Iterator[tuple[str, str]]:
    """For each way in which the template takes a thought, its text from the question to that, and on to the reply."""
    # Templates take a thought under one of these keys, or as a part of the content.
    keys = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
    parts = [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _REPLY}]
    for fields in (keys, {"content": parts}):
        with suppress(HfCotError, TypeError):
            before, found, closer = turn_opening(tokenizer, _REPLY, **fields).partition(_THOUGHT)
            if found and closer.strip() and not before.endswith(("'", '"')):  # quotes show that it printed the list
                yield before, closer


def _shown_thinking(tokenizer: PreTrainedTokenizerBase) -> tuple[list[str], list[str]]:
    """The openers and the closers that the template shows, with the space around them."""
    prompt, plain = turn_opening(tokenizer), turn_opening(tokenizer, _REPLY)
    openers: list[str] = []
    closers: list[str] = []
    for before, closer in shown_thoughts(tokenizer):
        own = before.removeprefix(prompt) if before.startswith(prompt) else ""
        openers += [own] if own.strip() else _LAST_TAG.findall(before)
        closers.append(closer)
    # A template that drops the thinking of a finished reply shows its closer only in its source.
    for tag in _LAST_TAG.findall(prompt.rstrip()) if not plain.startswith(prompt) else ():
        if (closer := f"{tag[0]}/{tag[1:]}") in tokenizer.get_chat_template():
            openers, closers = [*openers, tag], [*closers, f"\n{closer}\n\n"]
    # What names the channel of a reply that has no thinking before it.
    if plain.startswith(prompt) and _LAST_TAG.search(lead := plain.removeprefix(prompt)):
        closers.append(lead)
    return openers, closers


def thinking_of(tokenizer: PreTrainedTokenizerBase) -> Thinking:
    """The markers of the model's own template, and the usual ones."""
    openers, closers = ([marker.strip() for marker in markers] for markers in _shown_thinking(tokenizer))
    return Thinking((*openers, *KNOWN_THINKING.openers), (*closers, *KNOWN_THINKING.closers))


def is_thinking_model(tokenizer: PreTrainedTokenizerBase) -> bool:
    names_a_closer = any(closer in tokenizer.get_chat_template() for closer in KNOWN_THINKING.closers)
    return names_a_closer or any(_shown_thinking(tokenizer)) or KNOWN_THINKING.is_opened_by(turn_opening(tokenizer))


def closing_of(tokenizer: PreTrainedTokenizerBase, prompt: str) -> str:
    """What closes the thinking that the prompt opens."""
    openers, closers = _shown_thinking(tokenizer)
    shown = zip((opener.strip() for opener in openers), closers, strict=False)
    known = ((opener, f"\n{closer}\n\n") for opener, closer in zip(*astuple(KNOWN_THINKING), strict=True))
    return next(closer for opener, closer in (*shown, *known) if prompt.rstrip().endswith(opener))


def chat_replies(
    tokenizer: PreTrainedTokenizerBase, messages: list[str], prompts: list[str], replies: list[str], closed: bool
) -> list[str]:
    """What follows each rendered prompt, up to the end-of-turn token. With `closed`, never as part of a thought."""
    ending, wholes = turn_ending(tokenizer), _render(tokenizer, list(zip(messages, replies, strict=True)))
    # A template may open a reply otherwise than it shows a finished one. The prompt of evaluation decides.
    texts = [
        (whole[len(prompt) :].removesuffix(ending.text) if whole.startswith(prompt) else reply) + ending.gap
        for prompt, whole, reply in zip(prompts, wholes, replies, strict=True)
    ]
    thinking = thinking_of(tokenizer)
    if not (closed and thinking.is_opened_by(prompts[0])):
        return texts
    closing = closing_of(tokenizer, prompts[0])
    return [text if thinking.reply(text, opened=True) else closing + text for text in texts]


def stop_at_end_of_turn(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """So that stock `generate` stops where a model that is saved from here was trained to."""
    configured = model.generation_config.eos_token_id
    ends = [*(configured if isinstance(configured, list) else [configured]), turn_ending(tokenizer).token_id]
    model.generation_config.eos_token_id = [end for end in dict.fromkeys(ends) if end is not None]
