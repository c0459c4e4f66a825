"""Which rows each step trains on.

It is a function of the seed and the step alone. So a resumed run needs no data loader state, and any number of
processes with the same global batch train on the same rows.
"""

import math

import numpy as np

from hf_cot.core.errors import require
from hf_cot.data.derived import stretched

# Length grouping sorts this many batches at a time: little padding is left, and every epoch mixes other rows.
_GROUPED_BATCHES = 50


class RowStream:
    """Some rows in a new random order each time round, `per_step` at a time."""

    def __init__(self, rows: np.ndarray, per_step: int, seed: list[int]) -> None:
        self.rows, self.per_step, self.seed = rows, per_step, seed
        self.shuffled: tuple[int, np.ndarray] | None = None

    def _round(self, number: int) -> np.ndarray:
        if self.shuffled is None or self.shuffled[0] != number:
            self.shuffled = number, np.random.default_rng([*self.seed, number]).permutation(self.rows)
        return self.shuffled[1]

    def at(self, step: int) -> np.ndarray:
        start, end, size = step * self.per_step, (step + 1) * self.per_step, len(self.rows)
        rounds = range(start // size, (end - 1) // size + 1)
        return np.concatenate([self._round(nth)[max(0, start - nth * size) : end - nth * size] for nth in rounds])


def has_own_share(facts: np.ndarray, share: float) -> bool:
    return bool(share and facts.any() and not facts.all())


def _rows_by_shares(facts: np.ndarray, share: float, parts: np.ndarray) -> np.ndarray:
    """Row numbers, repeated so that each part keeps its share of them, and its facts have `share` of that."""
    pools = []
    for part in np.unique(parts):
        rows = np.flatnonzero(parts == part)
        own = facts[rows]
        kinds = [(rows[own], share), (rows[~own], 1 - share)] if has_own_share(own, share) else [(rows, 1.0)]
        pools += [(kind, len(rows) * of_part) for kind, of_part in kinds]
    scale = max(len(rows) / weight for rows, weight in pools)
    return np.concatenate([rows[stretched(len(rows), round(scale * weight))] for rows, weight in pools])


class FactOrder:
    """The rows where `facts` holds make up `share` of each batch, unless that is 0.

    In a mixture, where `parts` numbers each row's, that holds within each part and on average, so that the parts keep
    their weights.
    """

    def __init__(self, facts: np.ndarray, share: float, batch: int, seed: int, parts: np.ndarray | None = None) -> None:
        pools = [(np.arange(len(facts)), batch)]
        if has_own_share(facts, share):
            count = round(share * batch)
            require(
                0 < count < batch,
                f"--atomic_share {share:g} of a batch of {batch} is {count} rows, so facts or chains would never be "
                "trained. Enlarge the batch, or set --atomic_share 0.",
            )
            pools = [(np.flatnonzero(facts), count), (np.flatnonzero(~facts), batch - count)]
            pools = pools if parts is None else [(_rows_by_shares(facts, share, parts), batch)]
        self.streams = [RowStream(rows, per_step, [seed, index]) for index, (rows, per_step) in enumerate(pools)]

    def at(self, step: int) -> np.ndarray:
        return np.concatenate([stream.at(step) for stream in self.streams])


class EpochOrder:
    """Every row once an epoch. Repeats of other rows fill an epoch's last batch."""

    def __init__(self, lengths: np.ndarray, batch: int, seed: int, group_by_length: bool) -> None:
        self.lengths, self.batch, self.seed, self.group_by_length = lengths, batch, seed, group_by_length
        self.steps_per_epoch = math.ceil(len(lengths) / batch)
        self.batches: tuple[int, np.ndarray] | None = None

    def _epoch(self, number: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, number])
        order = np.resize(rng.permutation(len(self.lengths)), self.steps_per_epoch * self.batch)
        if not self.group_by_length:
            return order.reshape(-1, self.batch)
        group = np.arange(len(order)) // (_GROUPED_BATCHES * self.batch)
        return rng.permutation(order[np.lexsort((self.lengths[order], group))].reshape(-1, self.batch))

    def at(self, step: int) -> np.ndarray:
        number, index = divmod(step, self.steps_per_epoch)
        if self.batches is None or self.batches[0] != number:
            self.batches = number, self._epoch(number)
        return self.batches[1][index]


def renamed_positions(rows: int, count: int, shuffled: bool, seed: list[int]) -> np.ndarray:
    """(rows, count): for each row of a step, the position that it trains in place of each coupled one. 0 stays 0.

    The others are shuffled, or else turned round a ring, so that short rows train each position as often as any other.
    """
    rng, others = np.random.default_rng(seed), np.tile(np.arange(count - 1), (rows, 1))
    moved = (
        rng.permuted(others, axis=1) if shuffled else (others + rng.integers(count - 1, size=(rows, 1))) % (count - 1)
    )
    return np.pad(moved + 1, ((0, 0), (1, 0)))
