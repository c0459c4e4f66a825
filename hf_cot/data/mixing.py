"""Several datasets as one: their training rows joined by weight, and their tests side by side."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import Any

import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.data.chains import LEFT_OUT_AS_TRAINED, ChainDataset, row_batches
from hf_cot.data.derived import check_clean_tests, measured_noise, origin_record, stretched, with_same_columns
from hf_cot.data.folder import describe
from hf_cot.data.mix_checks import check_styles, prompt_notes
from hf_cot.data.mixture import PART
from hf_cot.data.sameness import all_of
from hf_cot.plugins.builds import MIX
from hf_cot.store.split_names import check_split_name

MAX_ROWS = 20_000_000


def check_parts(names: Sequence[Any], weights: Mapping[str, Any] | None) -> None:
    """What can be told before any part is read."""
    require(len(names) > 1, "A mixture needs two parts or more, each with a name.")
    for name in names:
        require(
            isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name),
            f"{name!r:.60} cannot name a part, since it ends the names of splits. Use lower-case letters, digits and "
            "underscores, and start with a letter.",
        )
    if weights is None:
        return
    require(
        isinstance(weights, Mapping) and set(weights) == set(names),
        f"Give a weight for each of the parts {', '.join(names)} by name, or for none.",
    )
    for name, weight in weights.items():
        require(
            isinstance(weight, Real) and not isinstance(weight, bool) and 0 < float(weight) < math.inf,
            f"The weight of {name} is {weight!r:.40}. Choose a number above 0. To test on a dataset that is not "
            "trained on, use `evaluate`.",
        )


def _row_counts(sizes: dict[str, int], weights: Mapping[str, float] | None) -> dict[str, int]:
    """The part with the most rows for its weight has each of them once, and the others are repeated to match."""
    if weights is None:
        return sizes
    scale = max(sizes[name] / weights[name] for name in sizes)
    require(
        scale * sum(weights.values()) <= max(MAX_ROWS, sum(sizes.values())),
        f"These weights would repeat rows until there are {scale * sum(weights.values()):,.0f}, past the limit of "
        f"{MAX_ROWS:,}. Bring the weights nearer to the parts' sizes, or make the largest part smaller.",
    )
    return {name: round(scale * weights[name]) for name in sizes}


def repeated_to_weights(trains: Mapping[str, pa.Table], weights: Mapping[str, float] | None) -> dict[str, pa.Table]:
    """The training rows of each part, as often as its weight asks for."""
    rows = _row_counts({name: len(table) for name, table in trains.items()}, weights)
    return {name: table.take(stretched(len(table), rows[name])) for name, table in trains.items()}


def _splits(parts: Mapping[str, ChainDataset], repeated: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    trains, others = {}, {}
    for name, part in parts.items():
        for split, table in (part.splits | {"train": repeated[name]}).items():
            table = table.append_column(PART, pa.repeat(name, len(table)))
            if split == "train":
                trains[name] = table
                continue
            check_split_name(split := f"{split}_{name}")
            require(split not in others, f"Two parts would each have a split {split}. Rename {name}.")
            others[split] = table
    return with_same_columns({"train": pa.concat_tables(with_same_columns(trains).values()), **others})


def _counts(parts: Mapping[str, ChainDataset], rows: dict[str, int]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, part in parts.items():
        counts |= {f"{name}_training_rows": part.sizes["train"], f"{name}_training_rows_with_repeats": rows[name]}
        for split in part.splits:
            if left_out := part.counts.get(f"{split}_{LEFT_OUT_AS_TRAINED}"):
                counts[f"{split}_{name}_{LEFT_OUT_AS_TRAINED}"] = left_out
    return counts


def _facts(part: ChainDataset) -> set[str]:
    return {row["question"] for rows in row_batches(part.splits["train"]) for row in rows if part.task.is_fact(row)}


def _notes(data: ChainDataset, parts: Mapping[str, ChainDataset]) -> Iterator[str]:
    for name, part in parts.items():
        if (times := data.parts[name].sizes["train"] / part.sizes["train"]) > 1:
            yield f"To give {name} its weight, its {part.sizes['train']:,} training rows come {times:.3g} times."
        for split, (_, alone) in part.sifted.items():
            if more := data.sifted[f"{split}_{name}"].not_scored.get("trained", 0) - alone.get("trained", 0):
                yield f"{more:,} questions of {split}_{name} are trained by another part, and will not be scored."
    for (name, own), (other_name, other) in combinations(parts.items(), 2):
        if own.graph_fingerprint != other.graph_fingerprint and not _facts(own).isdisjoint(_facts(other)):
            yield (
                f"Warning: {name} and {other_name} share facts but hold out different ones, so what one of them calls "
                "OOD may be in the training chains of the other."
            )


def mixed_dataset(parts: Mapping[str, ChainDataset], weights: Mapping[str, float] | None) -> ChainDataset:
    """A part's share of the training rows is its weight over the sum of all. Without weights, each row comes once."""
    check_parts(list(parts), weights)
    for name, part in parts.items():
        require(not part.is_mixture, f"{name} is a mixture itself. Give its parts, each with a name of its own.")
    check_styles(parts)
    weights = weights and {name: float(weights[name]) for name in parts}
    repeated = repeated_to_weights({name: part.splits["train"] for name, part in parts.items()}, weights)
    rows = {name: len(table) for name, table in repeated.items()}
    build = {
        "command": MIX,
        "settings": {"weights": weights},
        "parts": {name: origin_record(describe(part)) for name, part in parts.items()},
    }
    seen = all_of(part.teacher_questions for part in parts.values())
    data = ChainDataset(_splits(parts, repeated), build, counts=_counts(parts, rows), teacher_questions=seen)
    check_clean_tests(data.splits)
    data.task.symbols(data.splits["train"], data.style)  # which refuses symbols beside text
    notes = *prompt_notes(parts), *_notes(data, parts)
    data.check_tests()
    return replace(data, noise=measured_noise(data), notes=notes)
