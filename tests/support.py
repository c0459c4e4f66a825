"""What many tests need: the command line in this process, and small real inputs."""

import gc
import io
import json
import os
import re
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest

from hf_cot.store.scores import Score, ScoreSheet

REPOSITORY = Path(__file__).parent.parent
SMALL_GRAPH = shlex.split("--entities 30 --relations 6 --out-degree 5 --ood-fraction 0.2 --ratio 2")
TINY_MODEL = "--n_embd 16 --n_head 2 --per_device_train_batch_size 16 --warmup_steps 2 --max_eval_samples 20"


def skip_needless_work():
    """For each process of the tests. No test cuts the power, and what a killed process wrote is kept unflushed too."""
    os.fsync = lambda descriptor: None
    gc.set_threshold(20_000)  # importing the libraries and building models make many objects, and little garbage


def skip_needless_work_in_torch():
    """Each model is first built with no values, and torch spends a millisecond a weight on drawing none.

    Each seed is also queued for every kind of device, with a formatted stack that only an error would show.
    """
    import torch

    draw = torch.nn.init._no_grad_normal_
    torch.nn.init._no_grad_normal_ = lambda tensor, *rest: tensor if tensor.is_meta else draw(tensor, *rest)
    for kind in (torch.cuda, torch.xpu, torch.mtia):
        kind.traceback = SimpleNamespace(format_stack=list)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


_COMMANDS = {}


def _commands(make_app):
    """Building the parser of every command takes longer than most refusals, so each set of plug-ins has it once."""
    import typer.main

    from hf_cot.plugins.registry import ANALYSES, TASKS

    plugins = [part for kind in (TASKS, ANALYSES) for each in kind.all().values() for part in (each, each.Settings)]
    if (key := tuple(map(id, plugins))) not in _COMMANDS:
        _COMMANDS[key] = typer.main.get_command(make_app()), plugins  # which keeps their ids from being used again
    return _COMMANDS[key][0]


def one_parser():
    """A context in which commands share their parser."""
    from hf_cot.cli import app

    return mock.patch.object(app, "make_app", partial(_commands, app.make_app))


def cli(*words):
    """`hf-cot WORDS`. An exception that would be a traceback for the user fails the test."""
    from hf_cot.cli import main

    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", ["hf-cot", *map(str, words)])
    with argv, one_parser(), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    return Outcome(code, out.getvalue(), err.getvalue())


def refusal(*words):
    """The one message of a command that must fail."""
    outcome = cli(*words)
    assert outcome.code != 0
    assert outcome.out == ""
    assert outcome.err.count("Error: ") == 1
    return outcome.err.partition("Error: ")[2]


def train_words(folder, flags, *more):
    """A flag may be given only once, so a later one takes the place of an earlier one."""
    by_flag = {}
    for word in ["--output_dir", str(folder), *shlex.split(flags), *map(str, more)]:
        if word.startswith("--"):
            words = by_flag[word] = []
        words.append(word)
    return ["train", *(word for words in by_flag.values() for word in words)]


def train(folder, flags, *more):
    outcome = cli(*train_words(folder, flags, *more))
    assert outcome.code == 0, outcome.err
    return outcome


def is_pinned(library):
    """Whether it has its version in constraints.txt, as it does in `make test` and not in `make test-floors`."""
    return f"{library}=={version(library)}" in (REPOSITORY / "constraints.txt").read_text().splitlines()


def needs_pinned(*libraries):
    others = [name for name in libraries if not is_pinned(name)]
    return pytest.mark.skipif(bool(others), reason=f"needs the pinned version of {' and '.join(others)}")


def read(path):
    text = Path(path).read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()] if str(path).endswith(".jsonl") else json.loads(text)


def weights(folder):
    from safetensors.torch import load_file

    return load_file(next(Path(folder).glob("*model.safetensors")))


def history(folder):
    """Its logs, without their timings and without the rows that their keys repeat."""
    entries = read(folder / "history.jsonl")
    return [{k: v for k, v in entry.items() if k not in ("train_seconds", "scores")} for entry in entries]


def level_curve(*splits):
    """Two evaluations at which every split is right. A split with a number of hops is a group of that size."""
    rows = []
    for split, hops in (each if isinstance(each, tuple) else (each, None) for each in splits):
        rows += [
            Score(name, 1, 1, split=split, group=f"{hops}hop" if hops else "", size=hops) for name in ("n", "accuracy")
        ]
    return [{"step": step, "scores": ScoreSheet(rows)} for step in (0, 1)]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def sum_row(n):
    question = f"Ann has {n} pens{' and a cat' * (n % 4)}. She gets {n + 1} more. How many pens has she?"
    return {
        "question": question,
        "answer": f"She has {n}+{n + 1}=<<{n}+{n + 1}={2 * n + 1}>>{2 * n + 1}.\n#### {2 * n + 1}",
    }


def write_sums(path, numbers):
    path.write_text("".join(json.dumps(sum_row(n)) + "\n" for n in numbers))


def text_tokenizer():
    """Byte-level BPE that adds a BOS and has no pad token, like Llama's."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    from hf_cot.core.alpaca import ALPACA_PROMPT, COT_CUE

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    text = [ALPACA_PROMPT + COT_CUE, " The answer is:", *(" ".join(sum_row(n).values()) for n in range(24))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(text, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def save_text_model(folder, model_type="llama", **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = text_tokenizer()
    shape = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1, **shape | settings
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def checkpoint_activations(model, use_reentrant=False):
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": use_reentrant})


def generated(model, tokenizer, prompts, limits, batch_size, has_answered=lambda text: False, temperature=0):
    """The local generator's outputs for rows of ids. Each has its index as its seed."""
    from hf_cot.generation.generator import Prompt
    from hf_cot.generation.local import LocalGenerator

    rows = enumerate(zip(prompts, limits, strict=True))
    asked = [Prompt(ids, "", limit, has_answered, str(index)) for index, (ids, limit) in rows]
    return LocalGenerator(model, tokenizer, None, batch_size).generate(asked, temperature)


def jobs_in_this_process(jobs, places):
    """For `hf_cot.sweeps.runner.run_jobs`, where a test is about the calls and not the processes."""
    from hf_cot import HfCotError
    from hf_cot.cli.worker import make_calls

    for job in jobs:
        try:
            with job.log.open("a") as log, redirect_stdout(log), redirect_stderr(log):
                make_calls(json.loads(json.dumps(job.calls)))
        except HfCotError as error:
            job.log.write_text(f"Error: {error}")
            yield job, 1
        else:
            yield job, 0


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)


def texts_of(row, **wanted):
    """What the importer finds in one row."""
    from hf_cot.data.columns import Wanted, find_columns
    from hf_cot.data.row_texts import read_texts

    return read_texts("here", row, find_columns("rows", [row], Wanted(**wanted)), "\n")
