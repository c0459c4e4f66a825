"""The built-in tasks. Each file or folder here registers its own, as a plug-in does."""

from hf_cot.core.lazy import names_from

__getattr__ = names_from("hf_cot.core.task", "hf_cot.core.registry", "hf_cot.core.formats")
