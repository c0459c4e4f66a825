"""A question and its reply as one exchange in a model's own chat template."""

import re
from datetime import date
from typing import NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.errors import HfCotError, first_line, require

# Some templates print today's date, which would give a run other prompts tomorrow. This is Llama's own default.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\( *(["'])(.*?)\1 *\)""")
_REPLY = "A reply to find again"


class TurnEnding(NamedTuple):
    text: str
    """All that the template writes after a reply."""

    gap: str
    """The part of it before the end-of-turn token."""

    token_id: int


def _render(tokenizer: PreTrainedTokenizerBase, exchanges: list[tuple[str, ...]]) -> list[str]:
    """Each exchange is a user's message alone, which gets the opening of a reply, or a message and its reply."""
    name = tokenizer.name_or_path or "this model"
    require(
        tokenizer.chat_template,
        f"The tokenizer of {name} has no chat template. Use an instruction model, or the `alpaca` style.",
    )
    chats = [
        [{"role": role, "content": text} for role, text in zip(("user", "assistant"), texts, strict=False)]
        for texts in exchanges
    ]
    template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    try:
        return tokenizer.apply_chat_template(
            chats, tokenize=False, add_generation_prompt=len(exchanges[0]) == 1, chat_template=template
        )
    except TemplateError as error:
        raise HfCotError(f"The chat template of {name} failed ({first_line(error)}). Use the `alpaca` style.") from None


def chat_prompts(tokenizer: PreTrainedTokenizerBase, messages: list[str]) -> list[str]:
    return _render(tokenizer, [(message,) for message in messages])


def turn_ending(tokenizer: PreTrainedTokenizerBase) -> TurnEnding:
    """The end-of-turn token is the first added token after a reply. A template that has none ends in the EOS."""
    _, found, text = _render(tokenizer, [("A question", _REPLY)])[0].rpartition(_REPLY)
    require(found, f"The chat template of {tokenizer.name_or_path} leaves out the reply. Use the `alpaca` style.")
    added = tokenizer.added_tokens_decoder
    for token_id in tokenizer(text, add_special_tokens=False)["input_ids"]:
        if token_id in added and added[token_id].content.strip():
            return TurnEnding(text, text.partition(added[token_id].content)[0], token_id)
    return TurnEnding(text, "", tokenizer.eos_token_id)


def chat_replies(
    tokenizer: PreTrainedTokenizerBase, messages: list[str], prompts: list[str], replies: list[str]
) -> list[str]:
    """What follows each rendered prompt, up to the end-of-turn token."""
    ending, wholes = turn_ending(tokenizer), _render(tokenizer, list(zip(messages, replies, strict=True)))
    # A template may open a reply otherwise than it shows a finished one. The prompt of evaluation decides.
    return [
        (whole[len(prompt) :].removesuffix(ending.text) if whole.startswith(prompt) else reply) + ending.gap
        for prompt, whole, reply in zip(prompts, wholes, replies, strict=True)
    ]


def stop_at_end_of_turn(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """So that stock `generate` stops where a model that is saved from here was trained to."""
    configured = model.generation_config.eos_token_id
    ends = [*(configured if isinstance(configured, list) else [configured]), turn_ending(tokenizer).token_id]
    model.generation_config.eos_token_id = [end for end in dict.fromkeys(ends) if end is not None]
