import ctypes
import platform
import resource
from importlib import util
from unittest import mock

import pytest
import torch
from accelerate import Accelerator

from hf_cot.training.overhead import keeping_freed_memory, looking_for_lomo_once


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_a_step_reuses_the_pages_of_the_one_before_and_they_are_handed_back_at_the_end():
    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        blocks = [b"x" * (1 << 20) for _ in range(100)]
        del blocks
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with keeping_freed_memory():
        faults()
        within = faults()
    assert within < 1000  # of 25,600 pages
    assert faults() > within


def test_a_users_own_thresholds_are_left_alone(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "0")
    with mock.patch.object(ctypes, "CDLL") as library, keeping_freed_memory():
        assert not library.called


def test_an_optimizer_step_searches_for_no_package_and_accelerate_is_left_as_it_was():
    optimizer = Accelerator().prepare(torch.optim.SGD(torch.nn.Linear(1, 1).parameters()))
    with mock.patch.object(util, "find_spec", wraps=util.find_spec) as search:
        with looking_for_lomo_once():
            optimizer.step()
            search.reset_mock()
            optimizer.step()
        assert not search.called
        optimizer.step()
        assert search.called
