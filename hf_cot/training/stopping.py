"""SIGTERM and Ctrl-C finish the step or give up generating, save, and end the run as unfinished."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback, TrainerControl

from hf_cot.core.errors import HfCotError
from hf_cot.training.ranks import largest


class Interrupted(HfCotError):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class CutShort(Exception):
    """A signal came while the model was generating. The run is as it was after its last step."""


class StopOnSignal(TrainerCallback):
    received = 0
    agreed = 0
    """The signal that stops every rank at this step, or 0."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, frame: Any) -> None:
            self.received = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        self.agreed = largest(self.received)
        if self.agreed:
            control.should_save = True
