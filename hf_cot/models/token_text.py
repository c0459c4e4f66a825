"""A token as it is shown, so that two tokens never look the same."""

from typing import Any


def token_text(tokenizer: Any, token: int) -> str:
    """With its leading space, which SentencePiece drops at the start of a text. Part of a character has its name."""
    text, name = tokenizer.decode([token], clean_up_tokenization_spaces=False), tokenizer.convert_ids_to_tokens(token)
    if name and "\ufffd" in text:
        return name
    # A tokenizer of whole words has no decoder, and puts a space between any two.
    if getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", True) is None:
        return f" {text[1:]}" if text.startswith("▁") else text
    twice = tokenizer.decode([token, token], clean_up_tokenization_spaces=False)
    return twice[len(text) :] if twice.startswith(text) else text
