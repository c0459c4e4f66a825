import platform
import resource
from importlib import util

import pytest
import torch
from accelerate import Accelerator

from hf_cot.training.overhead import keep_freed_memory, look_for_lomo_once


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_a_step_reuses_the_pages_of_the_one_before():
    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        blocks = [b"x" * (1 << 20) for _ in range(100)]
        del blocks
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    keep_freed_memory()
    faults()
    assert faults() < 1000  # of 25,600 pages


def test_an_optimizer_step_searches_for_no_package(monkeypatch):
    optimizer = Accelerator().prepare(torch.optim.SGD(torch.nn.Linear(1, 1).parameters()))
    look_for_lomo_once()
    optimizer.step()
    searched = []
    monkeypatch.setattr(util, "find_spec", searched.append)
    optimizer.step()
    assert searched == []
