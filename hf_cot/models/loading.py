"""Models and tokenizers from a folder or the Hub, with or without a LoRA adapter."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

import safetensors.torch
import torch
from accelerate import init_empty_weights
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.files import read_json, read_record
from hf_cot.core.hub.faults import causes, explain
from hf_cot.core.hub.names import HubName, model_name
from hf_cot.models.coupled import CoupledRunner, is_coupled
from hf_cot.models.hub_kernels import check_needs_no_hub_kernel, without_hub_kernels
from hf_cot.models.runner import runner_of
from hf_cot.plugins.registry import METHODS
from hf_cot.store.layout import ADAPTER_CONFIG, METHOD_WEIGHTS, RUNNER, RUNNER_FORMAT_VERSION
from hf_cot.store.pull import model_file

# The list of blocks that a weight is in.
_STACK = re.compile(r"^[\w.]*?(?=\.\d+\.)")
_OLD_BUFFER = re.compile(r"(?:attn|attention)\.(?:masked_)?bias$|rotary_emb\.|causal_mask$")


@contextmanager
def _loading(what: str, name: str, revision: str | None) -> Iterator[tuple[str, str | None]]:
    """Gives the folder or repo, and the revision."""
    on_hub = model_name(name, revision)
    try:
        yield (on_hub.repo, on_hub.revision) if on_hub else (name, None)
    except Exception as error:  # transformers, safetensors and the Hub clients share no narrower base
        # An adapter's base model may be the one that is gated or gone.
        base = next(filter(None, (getattr(cause, "repo_id", None) for cause in causes(error))), None)
        at_fault = HubName(base) if base and not (on_hub and on_hub.repo == base) else on_hub
        if at_fault and (fault := explain(error, at_fault)):
            raise HfCotError(f"Could not load the {what} of {name}. {fault}") from None
        fix = "Check the folder." if Path(name).exists() else "There is no such folder: check the path or the Hub id."
        raise HfCotError(f"Could not load the {what} of {name} ({shorten(first_line(error), 400)}). {fix}") from None


def _file(name: str, revision: str | None, filename: str) -> Path | None:
    on_hub, path = model_name(name, revision), Path(name) / filename
    return model_file(on_hub, filename) if on_hub else path if path.is_file() else None


def is_adapter(name: str, revision: str | None = None) -> bool:
    return bool(_file(name, revision, ADAPTER_CONFIG))


def adapter_base(name: str, revision: str | None = None) -> tuple[str, str | None] | None:
    """The name and the revision of an adapter's base model. None for any other model."""
    config = read_json(path) if (path := _file(name, revision, ADAPTER_CONFIG)) else {}
    return (base, config.get("revision")) if (base := config.get("base_model_name_or_path")) else None


def saved_runner(name: str, revision: str | None = None) -> dict[str, Any] | None:
    """The `method` that runs the model, and its `state`. None for a model that runs as a stock one."""
    path = _file(name, revision, RUNNER)
    return read_record(path, RUNNER_FORMAT_VERSION) if path else None


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_tokenizer(name: str, revision: str | None = None, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    """A missing pad token is the EOS: an adapter would not fit its base model if one were added."""
    with _loading("tokenizer", name, revision) as (place, revision):
        tokenizer = AutoTokenizer.from_pretrained(place, revision=revision, trust_remote_code=trust_remote_code)
    require(  # without its files, transformers makes a tokenizer that has only special tokens
        len(tokenizer) > len(tokenizer.all_special_ids),
        f"The tokenizer of {name} has no vocabulary. Save the tokenizer's files beside the model.",
    )
    require(
        tokenizer.eos_token is not None,
        f"The tokenizer of {name} has no end-of-text token, so the model could not stop. Use a causal language model.",
    )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _check_loaded_whole(name: str, model: PreTrainedModel, report: dict[str, Any]) -> None:
    missing = sorted(report["missing_keys"])
    require(
        not missing, f"{name} lacks weights ({', '.join(missing[:3])}), which would be left random. Use another model."
    )
    # A vision tower or a value head may be left out. A block, or a part of one, may not.
    stacks = {found[0] for key in model.state_dict() if (found := _STACK.search(key))}
    stacks |= {stack.removeprefix(f"{model.base_model_prefix}.") for stack in stacks}
    in_blocks = (key for key in report["unexpected_keys"] if (found := _STACK.search(key)) and found[0] in stacks)
    unused = sorted(key for key in in_blocks if not _OLD_BUFFER.search(key))
    require(
        not unused,
        f"{name} has weights that its config has no place for ({', '.join(unused[:3])}), so it would run without "
        "them. Fix its config.json.",
    )


def _drop_unused_flags(config: GenerationConfig) -> None:
    """Such as a `temperature` without `do_sample`. `generate` ignores them, and saving refuses them."""
    try:
        config.validate(strict=True)
    except ValueError as error:
        for flag in re.findall(r"^- `(\w+)`", str(error), re.MULTILINE):
            setattr(config, flag, None)


def _load_whole(name: str, options: dict[str, Any]) -> PreTrainedModel:
    trust = options["trust_remote_code"]
    with without_hub_kernels(trust), _loading("model", name, options.get("revision")) as (place, revision):
        options = options | {"revision": revision, "output_loading_info": True, "use_kernels": False}
        model, report = AutoModelForCausalLM.from_pretrained(place, **options)
    if not trust:
        check_needs_no_hub_kernel(model)
    _check_loaded_whole(name, model, report)
    _drop_unused_flags(model.generation_config)
    return model


@torch.no_grad()
def grow_embeddings(model: PreTrainedModel, size: int) -> None:
    """A new token gets the mean of the others' rows, which is the same at every load. transformers would add noise."""
    if size > len(model.get_input_embeddings().weight):
        shapes = {name: weight.shape for name, weight in model.named_parameters(remove_duplicate=False)}
        model.resize_token_embeddings(size, mean_resizing=False)
        for name, weight in model.named_parameters():  # the head grows too, and so do any per-layer embeddings
            if weight.shape != shapes[name]:
                before = shapes[name][0]
                weight[before:] = weight[:before].mean(0)


def _load_adapter(name: str, options: dict[str, Any]) -> PreTrainedModel:
    """As AutoPeftModelForCausalLM does, which only warns of weights that the adapter or its base model lacks."""
    from peft import PeftConfig, PeftModel

    revision = options.get("revision")
    with _loading("model", name, revision) as (place, commit):
        config = PeftConfig.from_pretrained(place, revision=commit)
    require(config.base_model_name_or_path, f"{name} names no base model. Fix its {ADAPTER_CONFIG}.")
    base = _load_whole(config.base_model_name_or_path, options | {"revision": config.revision})
    if _file(name, revision, "tokenizer_config.json"):  # it may have added tokens
        grow_embeddings(base, len(load_tokenizer(name, revision, options["trust_remote_code"])))
    with _loading("model", name, revision) as (place, commit):
        # The base model is on the CPU. peft would read the adapter onto a GPU, even one that this run is not to use.
        model = PeftModel.from_pretrained(
            base, place, revision=commit, torch_device="cpu", strict_adapter_check="error"
        )
    return model.eval()


def load_weights(name: str, trust_remote_code: bool = False, **options: Any) -> PreTrainedModel:
    """A causal model in evaluation mode. An adapter gives its base model with the adapter on it."""
    load = _load_adapter if is_adapter(name, options.get("revision")) else _load_whole
    model = load(name, options | {"trust_remote_code": trust_remote_code})
    if is_coupled(model):
        CoupledRunner(model, load_tokenizer(name, options.get("revision"), trust_remote_code))
    return model


def load_model(name: str, trust_remote_code: bool = False, **options: Any) -> PreTrainedModel:
    """`load_weights`, with the runner of the method that trained it."""
    model, revision = load_weights(name, trust_remote_code, **options), options.get("revision")
    if saved := saved_runner(name, revision):
        METHODS.get(saved["method"]).runner(model, load_tokenizer(name, revision, trust_remote_code), saved["state"])
        if (runner := runner_of(model)) and runner.own_weights:
            safetensors.torch.load_model(runner.own_weights, str(_file(name, revision, METHOD_WEIGHTS)))
    return model


def load_configs(name: str, trust_remote_code: bool, revision: str | None = None) -> tuple[Any, GenerationConfig]:
    """A model's config and its generation config, or those of an adapter's base model. No weights are read."""
    if base := adapter_base(name, revision):
        return load_configs(base[0], trust_remote_code, base[1])
    has_own = _file(name, revision, "generation_config.json")
    with _loading("config", name, revision) as (place, revision):
        config = AutoConfig.from_pretrained(place, revision=revision, trust_remote_code=trust_remote_code)
        if has_own:
            return config, GenerationConfig.from_pretrained(place, revision=revision)
    return config, GenerationConfig.from_model_config(config)


def load_without_weights(name: str, trust_remote_code: bool, revision: str | None, **options: Any) -> PreTrainedModel:
    """Its parameters are on the meta device and take no memory."""
    config, generation_config = load_configs(name, trust_remote_code, revision)
    options["dtype"] = config.dtype if options["dtype"] == "auto" else options["dtype"]
    with without_hub_kernels(trust_remote_code), init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code, **options)
    model.tie_weights()
    model.generation_config = generation_config
    _drop_unused_flags(generation_config)
    return model.eval()


def load_for_inference(name: str, trust_remote_code: bool, attention: str | None = None) -> PreTrainedModel:
    """On the default device. A CPU is faster in float32 than in the 16 bits that most models are saved in."""
    dtype = "float32" if default_device().type == "cpu" else "auto"
    return load_model(name, trust_remote_code, dtype=dtype, attn_implementation=attention).to(default_device())
