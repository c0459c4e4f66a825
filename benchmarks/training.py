"""python -m benchmarks.training [--sizes demo rope nope alibi 2x256 2x768 8x768] [--dropout 0.1]

A from-scratch training step: hf_cot, stock SFTTrainer, and the matrix products that hf_cot's step cannot avoid.
All have the same model, rows and batch size, with AdamW and rows sampled evenly.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from benchmarks.tables import report
from benchmarks.turns import TakeTurns, race
from hf_cot.data.chains import write_rows
from hf_cot.methods.sft.finetune import labelled_rows
from hf_cot.models.fast.matmul import affine
from hf_cot.models.fast.plans import sparse_plan
from hf_cot.models.symbols import encode_words, gpt2_config, named_config, symbol_tokenizer, untrained_model
from hf_cot.tasks.composition import DEMO_SETTINGS
from hf_cot.tasks.composition.builder import build_composition
from hf_cot.tasks.composition.settings import CompositionSettings
from hf_cot.training.config import build_config
from hf_cot.training.examples import Example, Examples
from hf_cot.training.overhead import keeping_freed_memory

CUDA = torch.cuda.is_available()


class Size(NamedTuple):
    graph: CompositionSettings
    layers: int
    width: int
    heads: int
    batch: int
    cpu_steps_per_turn: int
    turns: int
    architecture: str | None = None
    """A config that takes the place of GPT-2 and of the sizes above."""


SIZES = {
    "demo": Size(CompositionSettings(**DEMO_SETTINGS), 2, 128, 4, 256, 10, 15),
    **{
        path.stem: Size(CompositionSettings(**DEMO_SETTINGS), 0, 0, 0, 256, 5, 9, str(path))
        for path in sorted(Path(__file__).parent.parent.glob("recipes/models/*.json"))
    },
    "2x256": Size(CompositionSettings(), 2, 256, 4, 512, 3, 11),
    "2x768": Size(CompositionSettings(), 2, 768, 12, 512, 1, 7),
    "8x768": Size(CompositionSettings(), 8, 768, 12, 512, 1, 5),
}


def _shared_settings(size: Size, folder: str) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "per_device_train_batch_size": size.batch,
        "max_steps": 100_000,
        "learning_rate": 1e-4,
        "weight_decay": 0.1,
        "logging_steps": 50,
        "save_strategy": "no",
        "eval_strategy": "no",
        "disable_tqdm": True,
    }


def _rows(size: Size) -> tuple[Examples, Any]:
    data = build_composition(size.graph)
    tokenizer = symbol_tokenizer(data.task.symbols(data.splits["train"], data.style))
    texts = write_rows(data.task, data.splits["train"].to_pylist(), "cot", data.style)
    return Examples.of([Example(*pair) for pair in encode_words(tokenizer, *texts)]), tokenizer


def hf_cot(size: Size, dropout: float, turns: TakeTurns) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model: dict[str, Any] = {"n_layer": size.layers, "n_embd": size.width, "n_head": size.heads, "dropout": dropout}
        model = {"model_config": size.architecture} if size.architecture else model
        config = build_config(_shared_settings(size, folder) | model | {"optimizer": "adamw", "atomic_share": 0.0})
        data = build_composition(size.graph)
        trainer = config.method.trainer(config, data, None)
        trainer.add_callback(turns)
        trainer.train_or_resume()


def stock(size: Size, dropout: float, turns: TakeTurns) -> None:
    """Its rows are tokenised beforehand, and nothing is padded beyond the longest row."""
    rows, tokenizer = _rows(size)
    with tempfile.TemporaryDirectory() as folder:
        args = SFTConfig(
            **_shared_settings(size, folder),
            bf16=CUDA,
            use_cpu=not CUDA,
            gradient_checkpointing=False,
            pad_to_multiple_of=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        gpt2 = partial(gpt2_config, size.layers, size.width, size.heads, dropout)
        model = untrained_model(named_config(size.architecture) if size.architecture else gpt2(), tokenizer)
        dataset = labelled_rows(rows, "rows")
        trainer = SFTTrainer(model, args, train_dataset=dataset, processing_class=tokenizer, callbacks=[turns])
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def floor(size: Size, dropout: float, turns: TakeTurns) -> None:
    """Each weight matrix's product and its two gradients, on as many rows as a real batch leaves."""
    rows, tokenizer = _rows(size)
    batch = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[: size.batch]
    padded = rows.padded(batch.numpy(), rows.width, tokenizer.pad_token_id)
    plan = sparse_plan(torch.from_numpy(padded["input_ids"]), torch.from_numpy(padded["targets"]), share=not dropout)
    assert plan.node_cells is not None
    nodes, scored, d = len(plan.node_cells), len(plan.scored), size.width
    shapes = [(scored, d, len(tokenizer))]
    for count in [nodes] * (size.layers - 1) + [scored]:
        shapes += [(nodes, d, 3 * d), (count, d, d), (count, d, 4 * d), (count, 4 * d, d)]
    new = partial(torch.randn, device="cuda" if CUDA else "cpu", dtype=torch.bfloat16 if CUDA else torch.float32)
    operands = {
        (n, k, m): (new(n, k, requires_grad=True), new(k, m, requires_grad=True), new(n, m)) for n, k, m in set(shapes)
    }
    with keeping_freed_memory():  # as hf_cot's trainer does, so that page faults do not raise the floor
        while True:
            for shape in shapes:
                x, weight, grad = operands[shape]
                torch.autograd.grad(affine(x, weight, None), (x, weight), grad)
            turns.on_step_end()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["demo", "rope", "nope", "alibi", "2x256"])
    parser.add_argument("--dropout", type=float, default=0.0)
    args = parser.parse_args()
    table = [["size", "batch", "hf_cot ms", "stock ms", "speed-up", "floor ms", "over it", "hf_cot MB", "stock MB"]]
    for name in args.sizes:
        size = SIZES[name]
        steps, kinds = 50 if CUDA else size.cpu_steps_per_turn, [hf_cot, stock, *([] if size.architecture else [floor])]
        results = race({run.__name__: partial(run, size, args.dropout) for run in kinds}, steps, size.turns)
        ours, theirs, *least = (statistics.median(t.seconds for t in taken) * 1e3 / steps for taken in results.values())
        row = [name, str(size.batch), f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.2f}"]
        row += [f"{least[0]:,.1f}", f"{ours / least[0]:.2f}"] if least else ["", ""]
        table.append(row + [f"{results[who][-1].peak_bytes / 1e6:,.0f}" for who in ("hf_cot", "stock")])
    report(f"A training step, median, dropout {args.dropout:g}", table)


if __name__ == "__main__":
    main()
