"""The attention kernels that are safe for rows that are padded on the left."""

from contextlib import AbstractContextManager

from torch.nn.attention import SDPBackend, sdpa_kernel


def without_cudnn_attention() -> AbstractContextManager[None]:
    """cuDNN's is reported to give wrong output on padded batches (pytorch 193893)."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
