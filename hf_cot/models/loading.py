"""Models and tokenizers from a folder or the Hub, with or without a LoRA adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.errors import HfCotError, first_line, require


@contextmanager
def _loading(what: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers, safetensors and the Hub clients share no narrower base
        mend = "Check the folder." if Path(name).exists() else "There is no such folder: check the path or the Hub id."
        raise HfCotError(f"Could not load the {what} of {name} ({first_line(error)}). {mend}") from None


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_tokenizer(name: str, revision: str | None = None, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    """No token is ever added, so an adapter always fits its base model: a missing pad token is the EOS."""
    with _loading("tokenizer", name):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=trust_remote_code)
    require(
        tokenizer.eos_token is not None,
        f"The tokenizer of {name} has no end-of-text token, so the model could not stop. Use a causal language model.",
    )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(name: str, trust_remote_code: bool = False, **options: Any) -> PreTrainedModel:
    """A causal model in evaluation mode. A folder with an adapter gives its base model with the adapter on it."""
    options["trust_remote_code"] = trust_remote_code
    with _loading("model", name):
        if (Path(name) / "adapter_config.json").is_file():
            from peft import AutoPeftModelForCausalLM

            return AutoPeftModelForCausalLM.from_pretrained(name, **options).eval()
        model, report = AutoModelForCausalLM.from_pretrained(name, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    require(
        not missing, f"{name} lacks weights ({', '.join(missing[:3])}), which would be left random. Use another model."
    )
    return model


def position_limit(model: PreTrainedModel) -> int:
    """The most tokens that the model can read."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
