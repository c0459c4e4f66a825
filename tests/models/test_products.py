import pytest
import torch
from transformers.pytorch_utils import Conv1D

from hf_cot.models.products import FasterProducts


@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_layers_give_their_own_outputs(rows, dtype):
    torch.manual_seed(0)
    x = torch.randn(2, rows, 24, dtype=dtype)
    for layer in (torch.nn.Linear(24, 40), torch.nn.Linear(24, 40, bias=False), Conv1D(40, 24)):
        for weight in layer.to(dtype).parameters():
            weight.normal_(std=0.3)
        with FasterProducts():
            fast = layer(x)
        torch.testing.assert_close(fast, layer(x))
