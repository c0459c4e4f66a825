"""A model that could not be trained here is refused before it is built."""

from copy import deepcopy
from typing import Any

import psutil
import torch
from transformers import PreTrainedTokenizerFast

from hf_cot.core.errors import require
from hf_cot.models.symbols import untrained_model
from hf_cot.plugins.arguments import MAX_BLOCKS

# In float32: the weight, its gradient, and AdamW's two moments.
_BYTES_PER_PARAMETER = 16


def check_model_size(config: Any, tokenizer: PreTrainedTokenizerFast, device: torch.device, shares: int) -> None:
    """`shares` is the number of ranks that FSDP spreads the model over, or how often a looped model uses a block."""
    blocks = getattr(config.get_text_config(), "num_hidden_layers", 1)
    require(blocks <= MAX_BLOCKS, f"The model has {blocks:,} blocks, past the limit of {MAX_BLOCKS:,}. Use fewer.")
    with torch.device("meta"):
        parameters = untrained_model(deepcopy(config), tokenizer).num_parameters()
    on_gpu = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
    needed = parameters * max(_BYTES_PER_PARAMETER / shares, 0 if on_gpu else 4)
    require(
        needed <= memory,
        f"The model has {parameters:,} parameters, which take {needed / 1e9:,.0f} GB to train, past the limit of this "
        f"device's {memory / 1e9:,.0f} GB. Lower --n_embd, --n_layer or --n_positions.",
    )
