"""Splits for a task whose questions come in sizes: trained on some, and tested on those and on others."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random

from hf_cot.core.errors import require
from hf_cot.plugins.settings import check_at_least
from hf_cot.plugins.task import Chain

DEFAULT_TRAIN_ROWS, DEFAULT_TEST_ROWS = 50_000, 200
MAX_ROWS = 20_000_000
# Rows times their sizes, over all splits.
MAX_UNITS = 200_000_000
# A trained size gives test_id no more than one in so many of its questions.
_ONE_TEST_IN = 10


def _shuffled(count: int, rng: Random) -> Iterator[int]:
    """`range(count)` in random order, in memory that grows only with what has been drawn."""
    moved: dict[int, int] = {}
    for at in range(count):
        other = rng.randrange(at, count)
        yield moved.get(other, other)
        moved[other] = moved.pop(at, at)


def _shares(rows: int, room: dict[int, int]) -> dict[int, int]:
    """As many rows for each size as for any other, but for those that have too few."""
    shares = {}
    for left, size in zip(range(len(room), 0, -1), sorted(room, key=room.__getitem__), strict=True):
        shares[size] = min(room[size], rows // left)
        rows -= shares[size]
    return dict(sorted(shares.items()))


def splits_by_size(
    row: Callable[[int, int], Chain],
    count: Callable[[int], int],
    trained: Sequence[int],
    tested: Sequence[int],
    rng: Random,
    train_rows: int | None = None,
    test_rows: int | None = None,
) -> dict[str, Iterator[Chain]]:
    """`train`, `test_id` with the trained sizes, and `test_ood` with the others. No question is drawn twice.

    A size has `count(size)` questions, and `row(size, number)` gives one of them, counted from 0. `test_rows` is for
    each size. The tests do not depend on `train_rows`.
    """
    check_at_least(1, train_rows=train_rows, test_rows=test_rows)
    others, wanted = sorted(set(tested) - set(trained)), test_rows or DEFAULT_TEST_ROWS
    test_id = {size: min(wanted, count(size) // _ONE_TEST_IN) for size in trained}
    test_ood = {size: min(wanted, count(size)) for size in others}
    require(any(test_id.values()), "The trained sizes have too few questions to set any aside for tests. Raise them.")
    for size, most in ({max(trained): test_id[max(trained)]} | test_ood).items():
        require(
            most == (test_rows or most),
            f"--test-rows is {wanted:,}, but size {size} has {count(size):,} distinct questions, and can give a test "
            f"only {most:,}. Lower it.",
        )
    room = {size: count(size) - test_id[size] for size in trained}
    require(
        (train_rows or 0) <= sum(room.values()),
        f"--train-rows is {train_rows or 0:,}, but beside the tests there are only "
        f"{min(sum(room.values()), train_rows or 0):,} distinct questions. Lower it, or train on larger sizes.",
    )
    train = _shares(train_rows or DEFAULT_TRAIN_ROWS, room)
    drawn = [*train.items(), *test_id.items(), *test_ood.items()]
    rows, units = sum(rows for _, rows in drawn), sum(size * rows for size, rows in drawn)
    require(rows <= MAX_ROWS, f"{rows:,} rows are past the limit of {MAX_ROWS:,}. Ask for fewer.")
    require(units <= MAX_UNITS, f"The rows' sizes add up to {units:,}, past the limit of {MAX_UNITS:,}. Ask for fewer.")
    seed = rng.getrandbits(64)

    def split(counts: dict[int, int], skipped: dict[int, int]) -> Iterator[Chain]:
        for size, rows in counts.items():
            numbers, start = _shuffled(count(size), Random(f"{seed} {size}")), skipped.get(size, 0)
            yield from (row(size, number) for number in islice(numbers, start, start + rows))

    splits = {"train": split(train, test_id), "test_id": split(test_id, {})}
    return splits | ({"test_ood": split(test_ood, {})} if test_ood else {})
