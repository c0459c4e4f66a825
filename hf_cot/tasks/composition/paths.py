"""Uniform samples of a graph's paths, drawn without listing them.

A path is a row of fact indices. Counting, for each fact, the ways in which a path can go on from it and end up of the
wanted kind gives the exact odds of every step, so a rare kind costs no more to draw than a common one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hf_cot.core.notices import progress_bar
from hf_cot.tasks.composition.graph import MIXED, HeldOut

_CELLS_PER_CHUNK = 2_000_000
_DRAWS_AT_ONCE = 200_000


class _Options(NamedTuple):
    """How some paths can go on. Those that can go on in the same ways share a row of the three tables."""

    paths: np.ndarray
    rows: np.ndarray
    """For each of `paths`, its row."""

    facts: np.ndarray
    """(rows, slots): the facts that may come next."""

    seen: np.ndarray
    """The marks met, with that fact."""

    ways: np.ndarray
    """The ways to take the remaining steps after it. 0 in a slot that holds no fact."""


def _first_above(totals: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the first slot of its row of `totals` that exceeds it, by bisection."""
    low, high = np.zeros(len(rows), dtype=np.int64), np.full(len(rows), totals.shape[1] - 1)
    for _ in range(totals.shape[1].bit_length()):
        middle = (low + high) // 2
        above = totals[rows, middle] > values
        low, high = np.where(above, low, np.minimum(middle + 1, high)), np.where(above, middle, high)
    return low


class PathSampler:
    """The paths of one length and one kind: ID, OOD or MIXED."""

    def __init__(self, held_out: HeldOut, hops: int, kind: int) -> None:
        self.held_out, self.graph, self.hops = held_out, held_out.graph, hops
        facts = np.arange(len(self.graph))
        states = np.arange(MIXED + 1, dtype=np.int8)
        # ways[k][fact, seen]: paths of the wanted kind that take k more steps after `fact`, having met `seen`.
        self.ways = [np.broadcast_to((states == kind).astype(float), (len(facts), len(states)))]
        with progress_bar("Counting paths", hops - 1, "hop") as bar:
            for left in range(hops - 1):
                ways = np.zeros((len(facts), len(states)))
                for seen in states[states | kind == kind]:
                    for options in self._options(facts, np.full(len(facts), seen), left):
                        ways[options.paths, seen] = options.ways.sum(axis=1)[options.rows]
                self.ways.append(ways)
                bar.update()
        self.first_weights = self.ways[-1][facts, held_out.first_marks(facts)]
        self.count = float(self.first_weights.sum())
        """How many there are, those that end at their first entity included."""

    def _options(self, facts: np.ndarray, seen: np.ndarray, left: int) -> Iterator[_Options]:
        """For paths that end in `facts`, with `left` steps to take after the next.

        A table holds entities of like out-degree, so that one entity with many facts does not widen every row.
        """
        graph, tails = self.graph, self.graph.tails[facts]
        size_class = np.frexp(graph.out_degrees[tails])[1].astype(np.int64)
        relations = 0 if self.held_out.pairs is None else graph.relations[facts]
        keys = (size_class * len(graph.entity_names) + tails) * len(graph.relation_names) + relations
        keys = keys * (MIXED + 1) + seen
        order = np.argsort(keys)
        is_new = np.diff(keys[order], prepend=-1) != 0
        rows, bounds, firsts = is_new.cumsum() - 1, np.append(np.flatnonzero(is_new), len(order)), order[is_new]
        classes, start = size_class[firsts], 0
        while start < len(firsts):
            most = max(1, _CELLS_PER_CHUNK >> classes[start])
            end = min(start + most, int(np.searchsorted(classes, classes[start], side="right")))
            ends, members = firsts[start:end], slice(bounds[start], bounds[end])
            following = graph.outgoing(tails[ends])
            now_seen = seen[ends, None] | self.held_out.marks(facts[ends, None], following)
            ways = self.ways[left][following, now_seen] * (following >= 0)
            yield _Options(order[members], rows[members] - start, following, now_seen, ways)
            start = end

    def _list(self) -> np.ndarray:
        paths = np.flatnonzero(self.first_weights).astype(np.int32)[:, None]
        seen = self.held_out.first_marks(paths[:, 0])
        for left in reversed(range(self.hops - 1)):
            parts = []
            for options in self._options(paths[:, -1], seen, left):
                shorter, slots = csr_array(options.ways > 0)[options.rows].nonzero()
                cells = options.rows[shorter], slots
                parts.append((options.paths[shorter], options.facts[cells], options.seen[cells]))
            shorter, facts, seen = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((facts, shorter))
            paths, seen = np.column_stack([paths[shorter[order]], facts[order]]), seen[order]
        return paths

    def _draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent uniform paths, so some may repeat."""
        paths = np.empty((size, self.hops), dtype=np.int32)
        paths[:, 0] = rng.choice(len(self.graph), size, p=self.first_weights / self.count)
        # Random numbers are taken for so many paths at a time. Another order would give a seed other rows.
        chunk = max(1, _CELLS_PER_CHUNK // self.graph.out_degrees.max())
        block = chunk * max(1, _DRAWS_AT_ONCE // chunk)
        with progress_bar("Drawing chains", size, "chain") as bar:
            for part in (paths[start : start + block] for start in range(0, size, block)):
                sizes = np.diff([*range(0, len(part), chunk), len(part)])
                draws = np.hstack([rng.random((self.hops - 1, count)) for count in sizes])
                seen = self.held_out.first_marks(part[:, 0])
                for hop in range(1, self.hops):
                    for options in self._options(part[:, hop - 1], seen.copy(), self.hops - 1 - hop):
                        totals, rows = options.ways.cumsum(axis=1), options.rows
                        cells = rows, _first_above(totals, rows, draws[hop - 1, options.paths] * totals[rows, -1])
                        part[options.paths, hop], seen[options.paths] = options.facts[cells], options.seen[cells]
                bar.update(len(part))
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
