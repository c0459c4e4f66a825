"""A tokenizer with one token per entity and relation, and untrained models for it (D.1)."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.hub.names import model_name
from hf_cot.models.hub_kernels import check_needs_no_hub_kernel, without_hub_kernels

PAD, EOS, UNKNOWN = "<pad>", "<eos>", "<unk>"
# Room to test on longer chains than were trained: 30 hops with CoT take 62 positions.
MIN_POSITIONS = 64


def symbol_tokenizer(symbols: list[str]) -> PreTrainedTokenizerFast:
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([PAD, EOS, UNKNOWN, *symbols]))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        eos_token=EOS,
        unk_token=UNKNOWN,
        padding_side="left",
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )


def encode_words(tokenizer: Any, prompts: list[str], completions: list[str]) -> list[tuple[list[int], list[int]]]:
    """As `encode_rows` gives them for such a tokenizer, in a tenth of the time."""
    known, end = tokenizer.get_vocab(), tokenizer.eos_token_id

    def ids(text: str) -> list[int]:
        found = list(map(known.get, text.split()))
        return tokenizer.encode(text) if None in found else found

    return [(ids(prompt), [*ids(text), end]) for prompt, text in zip(prompts, completions, strict=True)]


def reads_whole_words(tokenizer: Any) -> bool:
    """Whether it is such a tokenizer. Its unknown token does not tell: Llama 2 and Mistral have that too."""
    return isinstance(getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None), models.WordLevel)


def check_symbols(tokenizer: PreTrainedTokenizerFast, symbols: list[str], model_name: str) -> None:
    """Refuse a tokenizer that would split a symbol or read it as unknown."""
    if not symbols:
        return
    encoded = tokenizer(symbols, add_special_tokens=False)["input_ids"]
    unknown = [name for name, ids in zip(symbols, encoded, strict=True) if ids[1:] or ids == [tokenizer.unk_token_id]]
    require(
        not unknown,
        f"The tokenizer of {model_name} does not know {len(unknown):,} of the dataset's {len(symbols):,} symbols "
        f"({', '.join(unknown[:3])}) as single tokens. Use a model that was trained on these symbols, train one by "
        "leaving out --model_name_or_path, or choose a style in words.",
    )


def gpt2_config(n_layer: int, n_embd: int, n_head: int, dropout: float, positions: int = MIN_POSITIONS) -> Any:
    dropouts = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), dropout)
    return AutoConfig.for_model(
        "gpt2", n_layer=n_layer, n_embd=n_embd, n_head=n_head, n_positions=positions, **dropouts
    )


def named_config(name: str) -> Any:
    """The architecture in a config.json, a model folder or a Hub repo. No weights are read."""
    on_hub = model_name(name)
    place = on_hub.repo if on_hub else str(Path(name).expanduser())
    try:
        return AutoConfig.from_pretrained(place, revision=on_hub and on_hub.revision, trust_remote_code=False)
    except Exception as error:  # config validation and the Hub clients share no narrower base
        raise HfCotError(
            f"--model_config {name} is not a readable model config ({first_line(error)}). "
            "Name a config.json with a `model_type`, a model folder or a Hub id."
        ) from None


def untrained_model(config: Any, tokenizer: PreTrainedTokenizerFast) -> PreTrainedModel:
    config.vocab_size, config.bos_token_id = len(tokenizer), None
    config.eos_token_id, config.pad_token_id = tokenizer.eos_token_id, tokenizer.pad_token_id
    with without_hub_kernels(trust_remote_code=False):
        try:
            model = AutoModelForCausalLM.from_config(config, dtype="float32", trust_remote_code=False)
        except ValueError as error:
            raise HfCotError(f"No causal model can be built from this config ({first_line(error)}). Fix it.") from None
    check_needs_no_hub_kernel(model)
    return model
