import pytest
import torch
from transformers.pytorch_utils import Conv1D

from hf_cot.models.fast.matmul import FastMatmul


@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("frozen", [False, True])
def test_layers_give_their_own_outputs_and_gradients(rows, dtype, frozen, monkeypatch):
    monkeypatch.setattr("hf_cot.models.fast.matmul._ONEDNN_IS_FASTER", True)
    torch.manual_seed(0)
    x = torch.randn(2, rows, 24, dtype=dtype, requires_grad=True)
    for layer in (torch.nn.Linear(24, 40), torch.nn.Linear(24, 40, bias=False), Conv1D(40, 24)):
        for weight in layer.to(dtype).parameters():
            torch.nn.init.normal_(weight, std=0.3).requires_grad_(not frozen)
        with FastMatmul():
            fast = layer(x)
        stock, wanted = layer(x), [x] if frozen else [x, *layer.parameters()]
        torch.testing.assert_close(fast, stock)
        grad = torch.randn_like(stock) / rows
        torch.testing.assert_close(torch.autograd.grad(fast, wanted, grad), torch.autograd.grad(stock, wanted, grad))
