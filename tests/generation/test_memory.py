import itertools
import weakref
from random import Random
from types import SimpleNamespace

import pytest
import torch

import hf_cot
from hf_cot.generation import local, memory
from hf_cot.generation.batch import Batch
from hf_cot.generation.cache import GrowingLayer
from hf_cot.models.loading import load_model, load_tokenizer
from tests.support import generated, save_text_model

GB = 10**9


@pytest.fixture
def batches(monkeypatch):
    """The rows of each step. A tiny model is allowed as much memory as a large one."""
    sizes, keep = [], Batch.keep
    monkeypatch.setattr(Batch, "keep", lambda batch, rows: (sizes.append(len(batch.ids)), keep(batch, rows)))
    monkeypatch.setattr(memory, "_MOST_BYTES_PER_PARAMETER", GB)
    return sizes


def write(folder, count, limits, batch_size=None, temperature=0):
    model, tokenizer, random = load_model(str(folder)), load_tokenizer(str(folder)), Random(0)
    prompts = [random.choices(range(2, 200), k=random.randint(3, 20)) for _ in range(count)]
    return generated(model, tokenizer, prompts, random.choices(limits, k=count), batch_size, temperature=temperature)


def test_the_batch_grows_with_the_memory_and_gives_the_same_outputs(text_model, batches, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_CPU_ROWS", 60)
    expected, largest = write(text_model, 70, [2, 3], 7), [max(batches)]
    for size in (0, 0.028 * GB, 100 * GB):
        batches.clear()
        monkeypatch.setattr(memory, "own_memory", lambda device, size=size: size)
        assert write(text_model, 70, [2, 3]) == expected
        largest.append(max(batches))
    assert largest[:2] == [7, 32]
    assert 32 < largest[2] < largest[3] == 60


def test_the_caches_stay_within_their_share_while_rows_leave_and_join(text_model, batches, monkeypatch):
    layers, held, init = [], [], GrowingLayer.__init__

    def counted(layer, *args):
        init(layer, *args)
        layers.append(weakref.ref(layer))
        held.append(sum(buffer.nbytes for each in layers if each() for buffer in each().buffers))

    monkeypatch.setattr(GrowingLayer, "__init__", counted)
    monkeypatch.setattr(memory, "own_memory", lambda device: 0.012 * GB)
    monkeypatch.setattr(memory, "_ACTIVATIONS", 0)
    monkeypatch.setattr(memory, "_COPIES_OF_LOGITS", 0)
    write(text_model, 150, [2, 40])
    assert max(batches) > 32
    assert 0.012 * GB / 8 < max(held) < 0.012 * GB / 4


def test_a_gpu_that_others_have_filled_goes_on_with_32_rows_and_the_same_samples(
    text_model, batches, monkeypatch, capsys
):
    expected, next_tokens = write(text_model, 50, [2, 5], temperature=1.0), local._next_tokens
    batches.clear()

    def failing(*args):
        if next(steps) == 1:
            raise torch.OutOfMemoryError
        return next_tokens(*args)

    steps = itertools.count()
    monkeypatch.setattr(local, "_next_tokens", failing)
    assert write(text_model, 50, [2, 5], temperature=1.0) == expected
    assert batches[0] > 32 >= max(batches[1:])
    assert "Going on with 32 rows" in capsys.readouterr().err


def test_a_model_whose_cache_is_of_another_kind_keeps_the_usual_batch(tmp_path, batches):
    write(save_text_model(tmp_path, "mistral", sliding_window=4, num_key_value_heads=2), 40, [2])
    assert max(batches) == 32


@pytest.mark.parametrize(
    ("own", "files", "threads", "expected"),
    [
        ("0::/", {"memory.max": "max"}, 1, 4),
        ("0::/", {}, 4, 16),
        ("0::/job/step", {"job/memory.max": 8 * GB, "job/step/memory.max": "max"}, 2, 4),
        ("4:memory:/docker/a\n2:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": 8 * GB}, 16, 8),
    ],
)
def test_a_process_has_the_memory_of_its_cores_within_any_limit(own, files, threads, expected, tmp_path, monkeypatch):
    """The machine has 64 GB and 16 cores, of which the process may use 4."""
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(4), raising=False)
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    assert memory.own_memory(torch.device("cpu")) == expected * GB


def test_a_tuned_run_has_32_rows_while_it_trains_and_then_follows_the_memory(
    text_model, math_folder, tmp_path, monkeypatch
):
    rooms, init = [], Batch.__init__
    monkeypatch.setattr(Batch, "__init__", lambda *args: (rooms.append(args[2].rows), init(*args))[1])
    monkeypatch.setattr("hf_cot.generation.local.rows_that_fit", lambda *args: 77)
    flags = {"model_name_or_path": text_model, "max_steps": 1, "max_new_tokens": 2, "max_eval_samples": 1}
    run = hf_cot.train(math_folder, out=tmp_path, eval_steps=1, use_cpu=True, **flags)
    hf_cot.evaluate(run, max_samples=2, batch_size=5)
    assert list(dict.fromkeys(rooms)) == [32, 77, 5]
