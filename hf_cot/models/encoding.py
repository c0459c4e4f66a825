"""Text to token ids, the same way for training, evaluation and `hf-cot data show`."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from transformers import PreTrainedTokenizerBase

from hf_cot.core.errors import require
from hf_cot.models.chat import chat_prompt_after, chat_prompts, chat_replies, turn_ending
from hf_cot.models.thinking import USUAL_BLOCK, own_block
from hf_cot.plugins.task import CHAT, MARK


def _encode(tokenizer: PreTrainedTokenizerBase, texts: list[str], style: str | None) -> list[list[int]]:
    # A chat template writes its own BOS.
    special = style != CHAT
    encoded = tokenizer(texts, add_special_tokens=special, return_attention_mask=False, verbose=False)["input_ids"]
    if special and tokenizer("a")["input_ids"][-1:] == [tokenizer.eos_token_id]:
        return [ids[:-1] for ids in encoded]
    return encoded


def prompt_texts(tokenizer: PreTrainedTokenizerBase, prompts: list[str], style: str | None) -> list[str]:
    """What the model reads: in the `chat` style, each prompt is a user's message in the model's template."""
    return chat_prompts(tokenizer, prompts) if style == CHAT else prompts


def end_token_id(tokenizer: PreTrainedTokenizerBase, style: str | None) -> int:
    """The token that a completion is trained to end with."""
    return turn_ending(tokenizer).token_id if style == CHAT else tokenizer.eos_token_id


def encode_prompts(tokenizer: PreTrainedTokenizerBase, prompts: list[str], style: str | None = None) -> list[list[int]]:
    """With the tokenizer's BOS, if it adds one, and without an EOS that it adds at the end."""
    return _encode(tokenizer, prompt_texts(tokenizer, prompts, style), style)


def _replies(
    tokenizer: PreTrainedTokenizerBase,
    prompts: list[str],
    texts: list[str],
    completions: list[str],
    close_thinking: bool,
    thoughts: Sequence[int],
) -> list[str]:
    """What follows the `texts` of chat prompts. Templates may drop a thought, so its block is written here."""
    replies = chat_replies(tokenizer, prompts, texts, completions, closed=close_thinking)
    if not any(thoughts):
        return replies
    (opening, closing), gap = own_block(tokenizer) or USUAL_BLOCK, turn_ending(tokenizer).gap
    return [
        f"{opening}{own[:end].strip()}{closing}{own[end:].strip()}{gap}" if end else reply
        for reply, own, end in zip(replies, completions, thoughts, strict=True)
    ]


def encode_following(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], following: list[str], style: str | None
) -> list[tuple[list[int], list[int]]]:
    """The ids of each prompt's text as the model reads it, and those of the text that follows it."""
    joined = _encode(tokenizer, [prompt + text for prompt, text in zip(texts, following, strict=True)], style)
    rows = []
    for given, whole, text in zip(_encode(tokenizer, texts, style), joined, following, strict=True):
        # Where a token would span the join, the prompt keeps the tokens that it has in evaluation.
        clean_join = whole[: len(given)] == given
        written = whole[len(given) :] if clean_join else tokenizer(text, add_special_tokens=False)["input_ids"]
        rows.append((given, written))
    return rows


def encode_rows(
    tokenizer: PreTrainedTokenizerBase,
    prompts: list[str],
    completions: list[str],
    style: str | None = None,
    close_thinking: bool = True,
    thoughts: Sequence[int] = (),
) -> list[tuple[list[int], list[int]]]:
    """For each row, the ids that the model is given and the ids that it is trained to write, the end token last.

    `thoughts` says how many of the first characters of each completion go inside the model's block of thinking.
    """
    texts, end = prompt_texts(tokenizer, prompts, style), end_token_id(tokenizer, style)
    if style == CHAT:
        completions = _replies(tokenizer, prompts, texts, completions, close_thinking, thoughts)
    return [(given, [*written, end]) for given, written in encode_following(tokenizer, texts, completions, style)]


def _in_completion(
    tokenizer: PreTrainedTokenizerBase, spans: list[tuple[int, int]], reply: str, completion: str, thought: int
) -> list[tuple[int, int]]:
    """From spans of a reply. A template may trim a completion, and put words around it and after its thought."""
    rest, name = completion[thought:], tokenizer.name_or_path
    at = reply.rfind(rest.strip())
    require(at >= 0, f"The chat template of {name} rewrites the reply {completion!r:.60}. Use the `alpaca` style.")
    shift = at - (len(completion) - len(rest.lstrip()))
    if not thought:
        return [(start - shift, end - shift) for start, end in spans]
    early = reply.rfind(completion[:thought].strip(), 0, at) + len(completion[:thought].strip()) - thought
    return [
        (max(start - shift, thought), end - shift)
        if end > at
        else (min(start - early, thought), min(end - early, thought))
        for start, end in spans
    ]


def encode_spans(
    tokenizer: PreTrainedTokenizerBase,
    prompts: list[str],
    completions: list[str],
    style: str,
    close_thinking: bool,
    thoughts: Sequence[int],
) -> list[tuple[list[int], list[int], list[tuple[int, int]]]]:
    """For each row, the ids of its prompt, those that follow, and where each of the latter lies in the completion."""
    name = tokenizer.name_or_path
    require(tokenizer.is_fast, f"The tokenizer of {name} cannot say where its tokens lie. Use another model.")
    texts = prompt_texts(tokenizer, prompts, style)
    replies = completions
    if style == CHAT:
        replies = _replies(tokenizer, prompts, texts, completions, close_thinking, thoughts)
    options = {"add_special_tokens": style != CHAT, "return_attention_mask": False, "verbose": False}
    joined = tokenizer(list(map(str.__add__, texts, replies)), return_offsets_mapping=True, **options)
    rows = []
    for text, reply, own, thought, ids, spans in zip(
        texts, replies, completions, thoughts, joined["input_ids"], joined["offset_mapping"], strict=True
    ):
        given = next((index for index, (_, end) in enumerate(spans) if end > len(text)), len(ids))
        in_reply = [(start - len(text), end - len(text)) for start, end in spans[given:]]
        rows.append((ids[:given], ids[given:], _in_completion(tokenizer, in_reply, reply, own, thought)))
    return rows


def encode_opened(
    tokenizer: PreTrainedTokenizerBase, prompt: str, opening: str, style: str | None
) -> tuple[str, list[int]]:
    """For a reply whose first words are given: all that then follows the prompt's text, and the ids of the whole."""
    [text] = prompt_texts(tokenizer, [prompt], style)
    if style == CHAT:
        opening = chat_replies(tokenizer, [prompt], [text], [opening + MARK], closed=True)[0].partition(MARK)[0]
    opening = opening.rstrip(" ")  # a space is the start of the next token
    return opening, _encode(tokenizer, [text + opening], style)[0]


def encode_after(
    tokenizer: PreTrainedTokenizerBase, solved: list[tuple[str, str]], prompt: str, opening: str, style: str | None
) -> tuple[str, list[int]]:
    """The text and the ids of a prompt that follows `solved` ones, and that ends in the `opening` of its reply.

    In the `chat` style those are earlier turns. In any other, a blank line follows each.
    """
    if style == CHAT:
        text = chat_prompt_after(tokenizer, solved, prompt) + opening
    else:
        text = "\n\n".join([*map("".join, solved), prompt]) + opening
    return text, _encode(tokenizer, [text], style)[0]


def cut_tokens(tokenizer: PreTrainedTokenizerBase, parts: list[str]) -> list[list[int]]:
    """The ids of the joined text, by the part that each is of."""
    text, ends = "".join(parts), list(accumulate(map(len, parts)))
    ids = encode_prompts(tokenizer, [text])[0]
    spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    # A BOS goes with the first part. A token that spans two, as `..` in `D.C..` does, goes with the later one.
    owners = [0] * (len(ids) - len(spans)) + [bisect_right(ends, end - 1) for _, end in spans]
    return [[token for token, owner in zip(ids, owners, strict=True) if owner == part] for part in range(len(parts))]
