"""What becomes of a run's checkpoints."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hf_cot.core.checkpoints import remove_checkpoint


class CheckpointKeeper(AbstractContextManager["CheckpointKeeper"]):
    """This one only deletes old checkpoints. A subclass may send them somewhere first."""

    def __exit__(self, *details: Any) -> None:
        pass

    def start(self) -> None:
        """Training is about to begin, or to resume."""

    def add(self, *folders: Path) -> None:
        """These checkpoints are complete."""

    def discard(self, folder: Path) -> None:
        remove_checkpoint(folder)

    def finish(self) -> None:
        """The run has finished, and is saved."""
