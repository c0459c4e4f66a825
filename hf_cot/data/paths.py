"""Uniform samples of a graph's paths, drawn without listing them.

A path is a row of fact indices. Counting, for each fact, the ways in which a path can go on from it and end up of the
wanted kind gives the exact odds of every step, so a rare kind costs no more to draw than a common one.
"""

import numpy as np
import pandas as pd

from hf_cot.data.graph import MIXED, HeldOut

_CELLS_PER_CHUNK = 2_000_000


class PathSampler:
    """The paths of one length and one kind: ID, OOD or MIXED."""

    def __init__(self, held_out: HeldOut, hops: int, kind: int) -> None:
        self.held_out, self.graph, self.hops = held_out, held_out.graph, hops
        self.chunk = max(1, _CELLS_PER_CHUNK // self.graph.outgoing.shape[1])
        facts = np.arange(len(self.graph))
        states = np.arange(MIXED + 1, dtype=np.int8)
        # ways[k][fact, seen]: paths of the wanted kind that take k more steps after `fact`, having met `seen`.
        self.ways = [np.broadcast_to((states == kind).astype(float), (len(facts), len(states)))]
        for left in range(hops - 1):
            ways = np.zeros((len(facts), len(states)))
            for start in range(0, len(facts), self.chunk):
                part = facts[start : start + self.chunk]
                for seen in states[states | kind == kind]:
                    ways[part, seen] = self._options(part, np.full(len(part), seen), left)[2].sum(axis=1)
            self.ways.append(ways)
        self.first_weights = self.ways[-1][facts, held_out.first_marks(facts)]
        self.count = float(self.first_weights.sum())
        """How many there are, those that end at their first entity included."""

    def _options(self, facts: np.ndarray, seen: np.ndarray, left: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each fact that may come next: its index, the marks met with it, and the ways to take `left` more."""
        following = self.graph.outgoing[self.graph.tails[facts]]
        seen = seen[:, None] | self.held_out.marks(facts[:, None], following)
        return following, seen, self.ways[left][following, seen] * (following >= 0)

    def _list(self) -> np.ndarray:
        paths = np.flatnonzero(self.first_weights).astype(np.int32)[:, None]
        seen = self.held_out.first_marks(paths[:, 0])
        for left in reversed(range(self.hops - 1)):
            longer, marks = [], []
            for start in range(0, len(paths), self.chunk):
                part = slice(start, start + self.chunk)
                following, now_seen, weights = self._options(paths[part, -1], seen[part], left)
                rows, slots = np.nonzero(weights)
                longer.append(np.column_stack([paths[part][rows], following[rows, slots]]))
                marks.append(now_seen[rows, slots])
            paths, seen = np.concatenate(longer), np.concatenate(marks)
        return paths

    def _draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent uniform paths, so some may repeat."""
        paths = np.empty((size, self.hops), dtype=np.int32)
        paths[:, 0] = rng.choice(len(self.graph), size, p=self.first_weights / self.count)
        for start in range(0, size, self.chunk):
            part = paths[start : start + self.chunk]
            rows, seen = np.arange(len(part)), self.held_out.first_marks(part[:, 0])
            for hop in range(1, self.hops):
                following, now_seen, weights = self._options(part[:, hop - 1], seen, self.hops - 1 - hop)
                totals = weights.cumsum(axis=1)
                slots = (totals > rng.random((len(part), 1)) * totals[:, -1:]).argmax(axis=1)
                part[:, hop], seen = following[rows, slots], now_seen[rows, slots]
        return paths

    def _new(self, paths: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Drop repeats, paths in `taken`, and paths that end at their first entity (section 3.1)."""
        paths = paths[self.graph.heads[paths[:, 0]] != self.graph.tails[paths[:, -1]]]
        return paths[~pd.DataFrame(np.concatenate([taken, paths])).duplicated().to_numpy()[len(taken) :]]

    def sample(self, size: int, rng: np.random.Generator, exclude: np.ndarray | None = None) -> np.ndarray:
        """(size, hops) distinct paths in random order, or all that there are if that is fewer."""
        found = np.empty((0, self.hops), dtype=np.int32)
        taken = found if exclude is None else exclude
        if self.count == 0:
            return found
        if self.count > 2 * (size + len(taken)):
            while len(found) < size:
                draws = int(1.4 * (size - len(found))) + 1000
                new = self._new(self._draw(draws, rng), np.concatenate([taken, found]))
                if len(new) == 0:  # nearly every path is a cycle
                    break
                found = np.concatenate([found, new])
            else:
                return found[:size]
            if self.count > 10 * _CELLS_PER_CHUNK:
                return found
        # Most of them are wanted, so listing is the cheaper way, and tells exactly how many there are.
        found = self._new(self._list(), taken)
        return found[rng.permutation(len(found))[:size]]
