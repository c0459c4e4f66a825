"""Keeping transformers from downloading kernels, which are code from the Hub, unless remote code is trusted.

`use_kernels=False` covers only the layers that it swaps. It also fetches a kernel that a model's config names, one in
place of a missing flash-attn, those of quantised weights, and one as it imports GPT-Neo. Those have no switch.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from transformers import PreTrainedModel
from transformers.utils import is_kernels_available

from hf_cot.core.errors import HfCotError
from hf_cot.core.hub.faults import causes

_FETCHERS = ("kernels.get_kernel", "transformers.integrations.hub_kernels.get_kernel_hub")
# The ways to run experts and quantised weights that fetch their kernel only at the first forward pass.
_FETCHED_LATER = ("sonicmoe", "deepgemm", "deepgemm_megamoe", "fp8", "mxfp8", "fbgemm_fp8", "nvfp4", "metal")


class _NeedsHubKernel(HfCotError):
    def __init__(self, kernel: str) -> None:
        super().__init__(
            f"The model would download a kernel from the Hub ({kernel}), and run its code. Choose an attention that "
            "is installed, such as sdpa, and weights that are not quantised, or trust remote code to allow it."
        )


def _refuse(kernel: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise _NeedsHubKernel(kernel)


@contextmanager
def without_hub_kernels(trust_remote_code: bool) -> Iterator[None]:
    """A model that is built here runs on what is installed or, if it cannot, is refused."""
    with ExitStack() as stack:
        if not trust_remote_code and is_kernels_available():
            stack.enter_context(patch.dict(os.environ, USE_HUB_KERNELS="NO"))
            for fetcher in _FETCHERS:
                stack.enter_context(patch(fetcher, _refuse))
        try:
            yield
        except Exception as error:  # transformers puts errors of its own around the refusal
            refusal = next((cause for cause in causes(error) if isinstance(cause, _NeedsHubKernel)), None)
            if refusal:
                raise HfCotError(str(refusal)) from None
            raise


def check_needs_no_hub_kernel(model: PreTrainedModel) -> None:
    experts = model.config.get_text_config()._experts_implementation
    for name in _FETCHED_LATER:
        if name in (experts, getattr(model, "quantization_method", None)):
            _refuse(name)
