"""How many tokens a model can read, and where those of a padded row stand."""

from typing import Any

from torch import Tensor

from hf_cot.models.coupled import is_coupled

_UNLIMITED = 1 << 30
# Each family has its own name for it. Those that transformers maps to the first need no entry.
_NAMES = ("max_position_embeddings", "max_seq_len", "max_target_positions")


def position_limit(model: Any) -> int:
    """The most tokens that the model's config allows. One that names no limit, such as Mamba's, has a huge one."""
    if is_coupled(model):  # any number of tokens can share a position
        return _UNLIMITED
    config = model.config.get_text_config()
    limits = (getattr(config, name, None) for name in _NAMES)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), _UNLIMITED)


def rescaled_lengths(model: Any) -> list[int]:
    """Past each of these lengths, LongRoPE turns every token by other angles. It goes by a batch's longest row."""
    rotary = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = [each for each in (rotary, *rotary.values()) if isinstance(each, dict)]  # or one for each type of layer
    return sorted({each["original_max_position_embeddings"] for each in kinds if each.get("rope_type") == "longrope"})


def positions_after_padding(mask: Tensor) -> Tensor:
    """For rows that are padded on the left, `position_ids` that count from each row's own first token."""
    return (mask.cumsum(1) - 1).clamp(min=0)
