"""A released import path."""

from typing import TYPE_CHECKING

from hf_cot.core.lazy import names_from

if TYPE_CHECKING:
    from hf_cot.interp.patching import back_patch as back_patch

__getattr__ = names_from("hf_cot.interp.patching")
