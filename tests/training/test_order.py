import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.training.order import EpochOrder, RowStream


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 9))
def test_a_stream_uses_every_row_before_it_repeats_one_and_can_start_at_any_step(size, per_step, seed):
    def stream():
        return RowStream(np.arange(size) + 100, per_step, [seed])

    unbroken = stream()
    batches = [unbroken.at(step) for step in range(size)]
    for one_round in np.concatenate(batches).reshape(per_step, size):
        assert sorted(one_round.tolist()) == list(range(100, 100 + size))
    assert np.array_equal(stream().at(size - 1), batches[-1])


@given(st.integers(1, 300), st.integers(1, 8), st.booleans())
def test_an_epoch_has_every_row(size, batch, grouped):
    order = EpochOrder(np.arange(size) % 17, batch, 0, grouped)
    steps = order.steps_per_epoch
    rows = np.concatenate([order.at(step) for step in range(steps, 2 * steps)])
    assert set(rows) == set(range(size))
    assert len(rows) < size + batch


def test_grouping_leaves_almost_no_padding():
    lengths = np.random.default_rng(0).integers(80, 400, size=2000)
    order = EpochOrder(lengths, 4, 0, True)
    assert sum(4 * lengths[order.at(step)].max() for step in range(500)) < 1.02 * lengths.sum()
