"""The block in which a model thinks, for training it there."""

from copy import copy
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from hf_cot.core.replies import KNOWN_THINKING
from hf_cot.models.chat import chat_prompts, closing_of, shown_thoughts, thinking_of, turn_opening

# The variables by which templates switch thinking on.
_SWITCHES = ("enable_thinking", "thinking")


class Block(NamedTuple):
    opening: str
    """What stands between the prompt and the thought. It is empty where the prompt opens the block."""

    closing: str
    """What stands between the thought and the reply."""


# For a model that has no block of its own. The tags are ordinary text to it.
USUAL_BLOCK = Block("<think>\n", "\n</think>\n\n")


def _switched_on(tokenizer: PreTrainedTokenizerBase) -> str | None:
    """The template with thinking as its default, if it thinks only when it is told to."""
    prompt, other = chat_prompts(tokenizer, ["?"]), copy(tokenizer)
    template = tokenizer.get_chat_template()
    for name in _SWITCHES:
        other.chat_template = f"{{% set {name} = {name} if {name} is defined else true %}}\n{template}"
        if chat_prompts(other, ["?"]) != prompt:
            return other.chat_template
    return None


def switch_thinking_on(tokenizer: PreTrainedTokenizerBase) -> None:
    """In the template itself, so that whoever loads the saved tokenizer asks the model as it was trained."""
    if template := _switched_on(tokenizer):
        tokenizer.chat_template = template


def own_block(tokenizer: PreTrainedTokenizerBase) -> Block | None:
    """That of the model's template. None if it has none, or leaves thinking off."""
    if _switched_on(tokenizer):
        return None
    prompt = turn_opening(tokenizer)
    for before, closer in shown_thoughts(tokenizer):
        if before.startswith(prompt):
            return Block(before.removeprefix(prompt), closer)
    if thinking_of(tokenizer).is_opened_by(prompt):
        return Block("", closing_of(tokenizer, prompt))
    # A template that drops the thinking of a finished reply has the closer in its source.
    pairs = zip(KNOWN_THINKING.openers, KNOWN_THINKING.closers, strict=True)
    named = [(opener, closer) for opener, closer in pairs if closer in tokenizer.get_chat_template()]
    if not named or named[0][1] in prompt:
        return None
    opener, closer = max(pair for pair in named if pair[1] == named[0][1])
    return Block(f"{opener}\n", f"\n{closer}" + "\n\n" * closer.startswith("</"))
