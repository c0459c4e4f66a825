"""Text to token ids, the same way for training, evaluation and `hf-cot data show`."""

from transformers import PreTrainedTokenizerBase


def encode_prompts(tokenizer: PreTrainedTokenizerBase, prompts: list[str]) -> list[list[int]]:
    """With the tokenizer's BOS, if it adds one, and without an EOS that it adds at the end."""
    encoded = tokenizer(prompts, return_attention_mask=False, verbose=False)["input_ids"]
    if tokenizer("a")["input_ids"][-1:] == [tokenizer.eos_token_id]:
        return [ids[:-1] for ids in encoded]
    return encoded


def encode_rows(
    tokenizer: PreTrainedTokenizerBase, prompts: list[str], completions: list[str]
) -> list[tuple[list[int], list[int]]]:
    """For each row, the ids that the model is given and the ids that it is trained to write, the EOS last."""
    joined = encode_prompts(tokenizer, [prompt + text for prompt, text in zip(prompts, completions, strict=True)])
    rows = []
    for given, whole, text in zip(encode_prompts(tokenizer, prompts), joined, completions, strict=True):
        # Where a token would span the join, the prompt keeps the tokens that it has in evaluation.
        clean_join = whole[: len(given)] == given
        written = whole[len(given) :] if clean_join else tokenizer(text, add_special_tokens=False)["input_ids"]
        rows.append((given, [*written, tokenizer.eos_token_id]))
    return rows
