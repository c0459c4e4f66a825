"""From the examples that a step has drawn to the tensors that a model takes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.models.target_loss import placed
from hf_cot.training.examples import Examples
from hf_cot.training.order import RowStream, renamed_positions

# Compiled code is built anew for each width, so there a batch is this wide, or a power of two above it.
_NARROWEST_STATIC = 16


def width_of(examples: Examples, rows: np.ndarray, widest_static: int = 0) -> int:
    """That of the longest of the rows, or rounded up towards `widest_static`."""
    width = int(examples.lengths[rows].max(initial=1)) - 1
    return max(width, min(widest_static, max(_NARROWEST_STATIC, 1 << (width - 1).bit_length())))


def on_device(batch: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    tensors = {name: torch.as_tensor(values) for name, values in batch.items()}
    if device.type != "cuda":
        return tensors
    # From pinned memory, the copy does not wait for the GPU.
    return {
        name: each if each.is_cuda else each.pin_memory().to(device, non_blocking=True)
        for name, each in tensors.items()
    }


class Placement:
    """Moves a row's positions at random: coupled ones to others of the model's `count`, and any others by an offset."""

    def __init__(self, batch: int, seed: list[int], offset: int, count: int = 0, shuffles: bool = False) -> None:
        self.batch, self.seed, self.offset, self.count, self.shuffles = batch, seed, offset, count, shuffles
        # Each offset many times over, so that one shuffle lasts for many steps.
        self.offsets = RowStream(np.tile(np.arange(offset + 1), 1 + (1 << 16) // (offset + 1)), batch, seed)

    def move(self, batch: dict[str, np.ndarray], step: int, places: np.ndarray) -> None:
        """`places` says where the batch's rows stand among those of the whole step."""
        if "position_ids" in batch:
            needed = batch["position_ids"].max(initial=0) + 1
            require(needed <= self.count, f"An example needs {needed} coupled positions. Raise --n_positions.")
            names = renamed_positions(self.batch, self.count, self.shuffles, [*self.seed, step])
            batch["position_ids"] = np.take_along_axis(names[places], batch["position_ids"], 1)
        elif self.offset:
            batch["position_ids"] = self.offsets.at(step)[places, None] + np.arange(batch["input_ids"].shape[1])


class Placed:
    """A model that is called with a batch's positions, so that a method's loss need not know of them."""

    def __init__(self, model: Any, positions: Tensor) -> None:
        self._model, self._positions, self.is_used = model, positions, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def take_positions(self) -> Tensor:
        self.is_used = True
        return self._positions

    def __call__(self, input_ids: Tensor | None = None, **inputs: Any) -> Any:
        given = inputs["inputs_embeds"] if input_ids is None else input_ids
        positions = inputs.get("position_ids", self.take_positions())
        require(
            given.shape[:2] == positions.shape,
            "This run moves each row's positions. To call the model on a part of a batch, pass the same part of "
            "`self.positions` as `position_ids`.",
        )
        own = {"position_ids": positions} if "targets" in inputs else placed(positions)
        return self._model(input_ids=input_ids, **own | inputs)
