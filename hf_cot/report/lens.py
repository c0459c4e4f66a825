"""A released import path."""

from typing import TYPE_CHECKING

from hf_cot.core.lazy import names_from

if TYPE_CHECKING:
    from hf_cot.figures.heat_maps import heat_map as heat_map

__getattr__ = names_from("hf_cot.figures.heat_maps")
