"""python recipes/costs.py [--math FILE] [--twohop FILE]

Write what training costs into the header of each recipe in recipes/paper/. docs/results/from-the-paper.md has the
method. With a file of questions, first measure the lengths of its rows again, which needs a tokenizer from the Hub.
"""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, NamedTuple

import typer

from hf_cot.cli import clean_exit
from hf_cot.core.errors import require
from hf_cot.models.encoding import encode_rows
from hf_cot.models.loading import load_tokenizer
from hf_cot.models.symbols import EOS, PAD, UNKNOWN
from hf_cot.paper.two_hop import PAPER_COUNTS
from hf_cot.plugins.task import Chain, Reasoning, Task
from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.planned import PlannedRun
from hf_cot.tasks.composition import Composition
from hf_cot.tasks.composition.settings import CompositionSettings
from hf_cot.tasks.math import Math
from hf_cot.tasks.math.builder import build_math
from hf_cot.tasks.twohop import TwoHop
from hf_cot.tasks.twohop.queries import read_queries
from hf_cot.training.config import resolve
from hf_cot.training.flags import typed_settings

RECIPES = sorted(Path(__file__).parent.glob("paper/*.yaml"))
# By task and arm, the tokens of each sampled row: those of its prompt, and those that are trained.
ROW_LENGTHS = Path(__file__).with_name("row_lengths.json")
TOKENIZER, SAMPLED_ROWS = "HuggingFaceTB/SmolLM2-135M", 100
_STATED = re.compile(r"^# Training costs .*\n(?:#   .*\n)*", re.MULTILINE)

# The settings that the formulas count, or that do not change the count. Any other might, so it is refused.
_KNOWN = {
    *("command", "entities", "relations", "out_degree", "ood_fraction", "ratio", "hops", "test_hops"),
    *("train", "test", "limit", "queries", "model", "trust_remote_code", "noise_ratio", "noise_target", "reasoning"),
    *("n_embd", "n_head", "n_layer", "n_loops", "dropout", "model_name_or_path", "max_length", "seed"),
    *("use_peft", "lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "train_sampling_strategy"),
    *("max_steps", "num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps", "atomic_share"),
    *("optimizer", "learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay"),
    *("curve_samples", "eval_steps", "save_steps", "gradient_norm_steps"),
}
_PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}


class Shape(NamedTuple):
    """The sizes of a model that is built like Llama."""

    layers: int
    width: int
    key_width: int
    mlp_width: int
    vocabulary: int


SHAPES = {
    "meta-llama/Llama-2-7b-hf": Shape(32, 4096, 4096, 11008, 32000),
    "meta-llama/Llama-3.1-8B": Shape(32, 4096, 1024, 14336, 128256),
    "Qwen/Qwen2.5-3B": Shape(36, 2048, 256, 11008, 151936),
}


class Cost(NamedTuple):
    steps: int
    flops: float


def gpt2_flops(blocks: int, width: int, vocabulary: int, tokens: int) -> int:
    """Count one row. Each product is taken three times: forward, and for the gradient of each factor."""
    return 3 * 2 * tokens * (blocks * (12 * width**2 + 2 * tokens * width) + width * vocabulary)


def lora_flops(shape: Shape, rank: int, tokens: int, targets: float) -> float:
    """Count one row. Checkpointing runs each block forward twice, and frozen weights take no gradient."""
    matrices = [(shape.width, other) for other in 2 * [shape.width, shape.key_width] + 3 * [shape.mlp_width]]
    frozen, adapters = sum(map(math.prod, matrices)), rank * sum(map(sum, matrices))
    block = 3 * frozen + 4 * (adapters + 2 * tokens * shape.width)
    return 2 * (tokens * shape.layers * block + 2 * targets * shape.width * shape.vocabulary)


def padded_lengths(lengths: list[int], batch: int) -> list[tuple[int, float]]:
    """Give each length with the chance that it is the longest of a batch drawn at random."""
    count = len(lengths)
    return [
        (length, ((rank + 1) / count) ** batch - (rank / count) ** batch) for rank, length in enumerate(sorted(lengths))
    ]


def _graph_row_flops(data: dict[str, Any], settings: dict[str, Any]) -> int:
    """Every row is padded to the longest chain. Its end token is a target only, and is not read."""
    graph = CompositionSettings(**data)
    hops = max(graph.hops)
    longest = {"question": "e" + hops * " r", "steps": (hops - 1) * ["e"], "answer": "e"}
    tokens = len("".join(Composition().write(longest, settings["reasoning"], graph.style)).split())
    vocabulary = len((PAD, EOS, UNKNOWN)) + graph.entities + graph.relations
    return gpt2_flops(settings["n_layer"] * settings["n_loops"], settings["n_embd"], vocabulary, tokens)


def _text_row_flops(task: str, settings: dict[str, Any]) -> float:
    """Take the mean over the sampled rows that fit `max_length` with CoT, since both arms keep only those."""
    model, modules = settings["model_name_or_path"], set(settings["lora_target_modules"] or ())
    require(model in SHAPES, f"The shape of {model} is not known. Add it to SHAPES.")
    require(
        settings["use_peft"]
        and (modules == _PROJECTIONS or settings["lora_target_modules"] in ("all-linear", ["all-linear"]))
        and settings["train_sampling_strategy"] == "random",
        "A pretrained model's cost is known only with LoRA on every projection, and batches drawn at random.",
    )
    sample, limit = json.loads(ROW_LENGTHS.read_text())[task], settings["max_length"] or math.inf
    rows = [row for row, cot in zip(sample[settings["reasoning"]], sample["cot"], strict=True) if sum(cot) <= limit]
    targets = fmean(trained for _, trained in rows)
    widths = padded_lengths(list(map(sum, rows)), settings["per_device_train_batch_size"])
    return sum(chance * lora_flops(SHAPES[model], settings["lora_r"], tokens, targets) for tokens, chance in widths)


def _training_rows(data: dict[str, Any]) -> int:
    if data["command"] == TwoHop.name:
        require("limit" not in data, "The two-hop questions that a `limit` leaves to train on are not known.")
        return PAPER_COUNTS["train_subset"]
    require("limit" in data, "The number of training rows is not known. Give a `limit`.")
    return data["limit"]


def run_cost(run: PlannedRun) -> Cost:
    data = run.data or {}
    unknown = (data.keys() | run.train.keys()) - _KNOWN
    require(not unknown, f"The cost of {', '.join(sorted(unknown))} is not known. Teach it to recipes/costs.py.")
    settings = resolve(typed_settings(run.train | {"dataset_name": "data"}, "train"))
    batch = settings["per_device_train_batch_size"] * settings["gradient_accumulation_steps"]
    steps = settings["max_steps"]
    if not settings["model_name_or_path"]:
        return Cost(steps, steps * batch * _graph_row_flops(data, settings))
    if steps <= 0:
        steps = math.ceil(settings["num_train_epochs"] * math.ceil(_training_rows(data) / batch))
    return Cost(steps, steps * batch * _text_row_flops(data["command"], settings))


def _in_words(cost: Cost) -> str:
    return f"{cost.steps:,} steps and {cost.flops:.1e} FLOPs".replace("e+", "e")


def _count(runs: list[PlannedRun]) -> str:
    return "1 run" if len(runs) == 1 else f"{len(runs)} runs"


def _name(some: list[PlannedRun], runs: list[PlannedRun]) -> str:
    """Name some runs by the axes on which they have only a part of the sweep's values."""

    def values(among: list[PlannedRun], axis: str) -> list[str]:
        return list(dict.fromkeys(run.cell[axis] for run in among if axis in run.cell))

    axes = [axis for axis in some[0].cell if values(some, axis) != values(runs, axis)]
    return ", ".join(("" if axis == "variant" else f"{axis} ") + " or ".join(values(some, axis)) for axis in axes)


def stated_cost(recipe: Path) -> str:
    """Give the lines of its header: one for the whole file, and one for each size of run."""
    sweep = read_sweep(recipe)
    by_cost: dict[Cost, list[PlannedRun]] = defaultdict(list)
    for first in range(0, len(sweep.runs), len(sweep.seeds)):
        by_cost[run_cost(sweep.runs[first])] += sweep.runs[first : first + len(sweep.seeds)]
    total = Cost(
        sum(cost.steps * len(runs) for cost, runs in by_cost.items()),
        sum(cost.flops * len(runs) for cost, runs in by_cost.items()),
    )
    is_estimate = any("model_name_or_path" in run.train for run in sweep.runs)
    lines = [
        f"# Training costs {'about ' if is_estimate else ''}{_in_words(total)}, in {_count(sweep.runs)}. "
        "docs/results/from-the-paper.md has the method."
    ]
    for cost, runs in by_cost.items() if len(sweep.runs) > 1 else ():
        name = _name(runs, sweep.runs)
        lines.append(f"#   {name and f'{name}: '}{_count(runs)} of {_in_words(cost)}{' each' if runs[1:] else ''}")
    return "".join(f"{line}\n" for line in lines)


def with_cost(recipe: Path) -> str:
    """Give its text, with today's cost as the end of its header."""
    header, title, rest = _STATED.sub("", recipe.read_text()).partition("\ntitle:")
    require(title, f"{recipe} needs a header and then a `title`.")
    return f"{header}\n{stated_cost(recipe)}title:{rest}"


def _measure(task: Task, rows: list[Chain]) -> None:
    tokenizer, count = load_tokenizer(TOKENIZER), min(SAMPLED_ROWS, len(rows))
    sample = [rows[index * len(rows) // count] for index in range(count)]

    def lengths(reasoning: Reasoning) -> list[list[int]]:
        prompts, completions = zip(*(task.write(row, reasoning, task.styles[0]) for row in sample), strict=True)
        return [list(map(len, ids)) for ids in encode_rows(tokenizer, list(prompts), list(completions))]

    known = json.loads(ROW_LENGTHS.read_text()) | {task.name: {"cot": lengths("cot"), "direct": lengths("direct")}}
    ROW_LENGTHS.write_text(json.dumps(known) + "\n")


def main(
    metamath: Annotated[str | None, typer.Option("--math", help="Rows of MetaMathQA, to measure again.")] = None,
    twohop: Annotated[str | None, typer.Option(help="Biran et al.'s CSV, to measure again.")] = None,
) -> None:
    with clean_exit():
        if metamath:
            _measure(Math(), build_math(metamath, metamath).splits["train"].to_pylist())
        if twohop:
            queries = [(query.prompts["composition"], *query.entities[1:]) for query in read_queries(twohop)[0]]
            _measure(TwoHop(), [{"question": asked, "steps": [step], "answer": end} for asked, step, end in queries])
        for recipe in RECIPES:
            recipe.write_text(with_cost(recipe))


if __name__ == "__main__":
    typer.run(main)
