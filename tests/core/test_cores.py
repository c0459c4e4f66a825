import os
import signal
import sys
import time
from functools import partial

import psutil
import pytest

from hf_cot.core.cores import begun, shared_out

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def after_a_fork_has_begun(task, mark):
    def marked():
        mark.touch()
        return task()

    with begun([marked, *(partial(pow, number, 2) for number in range(5))], 2) as finish:
        while not mark.exists():
            time.sleep(0.01)
        return finish()


def test_results_come_in_order_whoever_made_them(tmp_path):
    worker, *squares = after_a_fork_has_begun(os.getpid, tmp_path / "mark")
    assert worker != os.getpid()
    assert squares == [0, 1, 4, 9, 16]
    assert shared_out([os.getpid], 1) == [os.getpid()]


def test_the_task_of_a_killed_fork_is_done_again_and_an_error_is_raised_as_it_is(tmp_path):
    parent = os.getpid()

    def kills_a_fork():
        return os.getpid() == parent or os.kill(os.getpid(), signal.SIGKILL)

    assert after_a_fork_has_begun(kills_a_fork, tmp_path / "first") == [True, 0, 1, 4, 9, 16]
    with pytest.raises(ZeroDivisionError):
        after_a_fork_has_begun(lambda: 1 / 0, tmp_path / "second")


def test_no_fork_outlives_an_error_of_its_parent():
    before = set(psutil.Process().children())
    with pytest.raises(KeyError), begun([signal.pause], 2):
        raise KeyError
    assert set(psutil.Process().children()) == before
