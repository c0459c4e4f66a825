"""GRPO learns from a question only if some of its outputs are right and some are not."""

import numpy as np

from hf_cot.core.notices import notify

# A few such groups in a row are usual, and a step may have only one.
_GROUPS_IN_A_ROW = 64


class SignalWatch:
    """Warns once, when no group has had a signal for long, or in all of a short run."""

    def __init__(self) -> None:
        self.groups = self.right = 0
        self.has_warned = False

    def add(self, rewards: np.ndarray, rounds: int) -> None:
        """`rewards` are a round's (groups, outputs), in a run of so many `rounds`."""
        if np.ptp(rewards, axis=1).any():
            self.groups = self.right = 0
            return
        self.groups, self.right = self.groups + len(rewards), self.right + int(rewards[:, 0].sum())
        if not self.has_warned and self.groups >= min(_GROUPS_IN_A_ROW, rounds * len(rewards)):
            self.has_warned = True
            notify(
                f"Warning: no group has a signal, so the rewards teach nothing. Of the last {self.groups:,}, "
                f"{self.groups - self.right:,} had only wrong outputs, and {self.right:,} only right ones. "
                "Raise --num_generations or --temperature, or start from a model that is right some of the time."
            )
