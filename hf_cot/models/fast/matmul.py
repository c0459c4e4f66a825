"""Float32 matrix products on a CPU. Torch uses MKL, and on an AMD processor with AVX-512 oneDNN is twice as fast."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Only AMD has SSE4a. A timed choice would make the rounding differ from run to run.
_CAPABILITIES = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
IS_AMD = bool(_CAPABILITIES.get("sse4a"))
_ONEDNN_IS_FASTER = IS_AMD and bool(_CAPABILITIES.get("avx512_f"))
# Below this, copying the weights into oneDNN's layout costs more than its kernel saves.
_FEWEST_ROWS = 32
# In a smaller model, looking at every operation costs more than the products gain.
_FEWEST_WEIGHTS = 10_000_000


def _suits(*tensors: Tensor) -> bool:
    if not _ONEDNN_IS_FASTER or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    return all(x.is_cpu and x.dtype == torch.float32 for x in tensors) and torch.backends.mkldnn.is_available()


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")


class _OneDnnAffine(torch.autograd.Function):
    """`x @ weight + bias`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            _product(grad, weight.T) if wanted[0] else None,
            _product(x.T, grad) if wanted[1] else None,
            grad.sum(0) if wanted[2] else None,
        )


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight + bias` for a matrix `x`, with gradients, on any device."""
    if _suits(x, weight):
        return _OneDnnAffine.apply(x, weight, bias)
    return x @ weight if bias is None else torch.addmm(bias, x, weight)


class FastMatmul(TorchFunctionMode):
    """Within it, the products of any model's Linear and Conv1D layers go through oneDNN."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs and len(args) == 3 and function in (F.linear, torch.addmm):
            x, weight, bias = (args[0], args[1].T, args[2]) if function is F.linear else (args[1], args[2], args[0])
            given = [x, weight] if bias is None else [x, weight, bias]
            shaped = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:])
            ordinary = all(type(tensor) in (Tensor, torch.nn.Parameter) for tensor in given)
            if shaped and ordinary and _suits(*given) and x.shape[:-1].numel() >= _FEWEST_ROWS:
                return _OneDnnAffine.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
        return function(*args, **(kwargs or {}))


def fast_matmul() -> AbstractContextManager[Any]:
    return FastMatmul() if _ONEDNN_IS_FASTER else nullcontext()


def fast_matmul_if_large(model: Any) -> AbstractContextManager[Any]:
    large = _ONEDNN_IS_FASTER and model.device.type == "cpu" and model.num_parameters() >= _FEWEST_WEIGHTS
    return FastMatmul() if large else nullcontext()
