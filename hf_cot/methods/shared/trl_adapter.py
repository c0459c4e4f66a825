"""What any of TRL's trainers needs to run on hf_cot's rows and checkpoints."""

from collections import defaultdict
from typing import Any

from hf_cot.training.method_trainer import MethodTrainer


class TrlAdapter(MethodTrainer):
    """It comes before TRL's trainer among the bases, and a subclass gives that one its batches and takes its loss."""

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"unlogged": dict(self._metrics["train"])}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self._metrics["train"] = defaultdict(list, progress["unlogged"])

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """TRL would overwrite the folder's README at every save, with a chat example that does not apply."""

    def _send_telemetry(self) -> None:
        """TRL would tell the Hub of each run, with its model's architecture and its machine."""
