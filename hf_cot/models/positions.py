"""How many tokens a model can read."""

from typing import Any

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
