"""Models and tokenizers from a folder or the Hub, with or without a LoRA adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.errors import HfCotError, first_line, require
from hf_cot.hub.faults import causes, explain
from hf_cot.hub.names import HubName, model_name
from hf_cot.hub.pull import model_file

ADAPTER_CONFIG = "adapter_config.json"


@contextmanager
def _loading(what: str, name: str, revision: str | None) -> Iterator[tuple[str, str | None]]:
    """Gives the folder or repo, and the revision."""
    on_hub = model_name(name, revision)
    try:
        yield (on_hub.repo, on_hub.revision) if on_hub else (name, None)
    except Exception as error:  # transformers, safetensors and the Hub clients share no narrower base
        # An adapter's base model may be the one that is gated or gone.
        base = next(filter(None, (getattr(cause, "repo_id", None) for cause in causes(error))), None)
        asked = HubName(base) if base and not (on_hub and on_hub.repo == base) else on_hub
        if asked and (fault := explain(error, asked)):
            raise HfCotError(f"Could not load the {what} of {name}. {fault}") from None
        mend = "Check the folder." if Path(name).exists() else "There is no such folder: check the path or the Hub id."
        raise HfCotError(f"Could not load the {what} of {name} ({first_line(error)}). {mend}") from None


def is_adapter(name: str, revision: str | None = None) -> bool:
    on_hub = model_name(name, revision)
    return bool(model_file(on_hub, ADAPTER_CONFIG)) if on_hub else (Path(name) / ADAPTER_CONFIG).is_file()


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_tokenizer(name: str, revision: str | None = None, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    """No token is ever added, so an adapter always fits its base model: a missing pad token is the EOS."""
    with _loading("tokenizer", name, revision) as (place, revision):
        tokenizer = AutoTokenizer.from_pretrained(place, revision=revision, trust_remote_code=trust_remote_code)
    require(
        tokenizer.eos_token is not None,
        f"The tokenizer of {name} has no end-of-text token, so the model could not stop. Use a causal language model.",
    )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(name: str, trust_remote_code: bool = False, **options: Any) -> PreTrainedModel:
    """A causal model in evaluation mode. An adapter gives its base model with the adapter on it."""
    options["trust_remote_code"] = trust_remote_code
    adapter = is_adapter(name, options.get("revision"))
    with _loading("model", name, options.get("revision")) as (place, options["revision"]):
        if adapter:  # AutoModelForCausalLM would look for the adapter's revision in the base model's repo too
            from peft import AutoPeftModelForCausalLM

            return AutoPeftModelForCausalLM.from_pretrained(place, **options).eval()
        model, report = AutoModelForCausalLM.from_pretrained(place, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    require(
        not missing, f"{name} lacks weights ({', '.join(missing[:3])}), which would be left random. Use another model."
    )
    return model


def position_limit(model: PreTrainedModel) -> int:
    """The most tokens that the model can read."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
