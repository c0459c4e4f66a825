"""A run's progress bar."""

import sys
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerState

from hf_cot.store.scores import score_key


class Progress(TrainerCallback):
    """One bar, with the latest loss and test accuracies beside it."""

    def __init__(self, label: str, shown: bool) -> None:
        self.label, self.shown = label, shown
        self.bar = tqdm(disable=True)  # until training begins
        self.latest: dict[str, str] = {}

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.bar = tqdm(
            desc=self.label,
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            disable=not self.shown,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            dynamic_ncols=True,
        )

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: TrainerState, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" in logs:
            self.latest["loss"] = f"{logs['loss']:.3f}"
        for split in ("test", "test_id", "test_ood"):
            if (key := score_key(split, "accuracy")) in logs:
                self.latest[split] = f"{logs[key]:.2f}"
        self.bar.set_postfix(dict(sorted(self.latest.items())), refresh=False)

    def close(self) -> None:
        self.bar.close()
