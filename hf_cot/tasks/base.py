"""A released import path."""

from hf_cot.core.lazy import names_from

__getattr__ = names_from("hf_cot.core.task", "hf_cot.core.schema")
