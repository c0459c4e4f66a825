"""A dataset folder's card: what `load_dataset` needs to find its configs, and what a reader needs to know."""

import re
from collections.abc import Iterator
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData

from hf_cot.core.hub.names import variant_folder
from hf_cot.data.chains import ChainDataset
from hf_cot.data.credits import credit_lines, credits_of
from hf_cot.data.mixture import PART
from hf_cot.data.noise import carried_note
from hf_cot.data.teachers import teacher_facts
from hf_cot.plugins.builds import EDITED_FROM, MIX, builders, source_names, teachers_of
from hf_cot.plugins.rebuilding import build_commands, is_only_labelled, was_edited
from hf_cot.plugins.task import CHAT, COUPLED
from hf_cot.plugins.task_protocols import HasCardNote

# Config name -> the subfolder that holds its Parquet files.
CONFIG_FOLDERS = {"default": "chains", "cot": "cot", "direct": "direct"}
PAPER = "*Compositional Generalization from Learned Skills via CoT Training* (Yao et al.)"


def fenced(text: str, language: str = "text") -> str:
    """A code block that no run of backticks in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def literal(text: str) -> str:
    """A code span on one line, in which nothing is read as Markdown or HTML."""
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    space = " " if "`" in text else ""
    return f"{ticks}{space}{' '.join(text.split())}{space}{ticks}"


def card_configs(data: ChainDataset, variant: str | None = None) -> list[dict[str, Any]]:
    prefix = variant_folder(variant)
    return [
        {
            "config_name": f"{variant}-{name}".removesuffix("-default") if variant else name,
            # datasets keys its cache on the config, not the files: without a hash here it serves stale rows.
            "description": f"Content fingerprint {data.fingerprint}",
            "data_files": [{"split": split, "path": f"{prefix}{folder}/{split}.parquet"} for split in data.splits],
        }
        for name, folder in CONFIG_FOLDERS.items()
    ]


def _about_splits(data: ChainDataset) -> Iterator[str]:
    """What a task says of its splits holds for the rows that it built, so edited ones are only counted.

    A teacher leaves the tests as they are.
    """
    holds, notes = {"train": "what the model is trained on"}, []
    for name, part in (data.parts or {"": data}).items():
        is_labelled = is_only_labelled(part.build) and part.build["command"] != MIX
        if EDITED_FROM not in part.build or is_labelled:
            task, settings = builders().get(part.build["command"], part.task), part.build["settings"]
            holds |= {split: task.describe_split(split.removesuffix(f"_{name}"), settings) for split in part.splits}
            if isinstance(task, HasCardNote) and (note := task.card_note(settings)):
                note = f"Of the dataset before it was labelled: {note}" if is_labelled else note
                notes.append(f"`{name}`: {note}" if name else note)
    rows = (f"| `{name}` | {n:,} | {holds.get(name, 'edited rows')} |" for name, n in data.sizes.items())
    yield "\n".join(["| split | rows | holds |", "| --- | ---: | --- |", *rows])
    if data.is_mixture:
        total = data.sizes["train"]
        rows = (
            f"| `{name}` | {part.task.name} | {part.style} | {part.sizes['train'] / total:.1%} |"
            for name, part in data.parts.items()
        )
        yield "\n".join(["| part | task | style | of the training rows |", "| --- | --- | --- | ---: |", *rows])
        yield (
            f"The column `{PART}` names a row's part. A weight repeats training rows, and drops none. What a test "
            "holds is said of its own part alone, and a question that any part trains on is not scored."
        )
    yield from notes


def _about_teachers(data: ChainDataset) -> Iterator[str]:
    for record in teachers_of(data.build):
        yield "## Teacher"
        yield "A model wrote training chains. Those that are known to be wrong count as this dataset's noise."
        yield "\n".join(f"- {name}: {literal(value)}" for name, value in teacher_facts(record))


def dataset_card(data: ChainDataset) -> str:
    metadata = DatasetCardData(
        task_categories=["text-generation"], tags=["hf_cot", "chain-of-thought"], configs=card_configs(data)
    )
    parts = [
        f"# Chains of the {' and '.join(data.task_names)} task{'s' * (len(data.task_names) > 1)}",
        f"Built with hf_cot, which implements {PAPER}. "
        "The default config has `question`, `steps` and `answer`. The configs `cot` and `direct` have "
        "`prompt` and `completion`, ready for TRL's `SFTTrainer`.",
        *_about_splits(data),
    ]
    if data.noise:
        parts.append(
            f"Noise (target `{data.noise['target']}`, ratio {data.noise['ratio']:g}) changed {data.noise['rows']:,} "
            "training rows. Their `clean_steps` and `clean_answer` hold the truth."
        )
        parts += [f"**{carried_note(data.noise)}**"] if "carried" in data.noise else []
    if data.style == COUPLED:
        parts.append("The style `coupled` also gives each token a position, which `cot` and `direct` do not hold.")
    parts += _about_teachers(data)
    if data.counts:
        counts = (f"| {name.replace('_', ' ')} | {n:,} |" for name, n in data.counts.items())
        parts += ["## From the source", "\n".join(["| of | number |", "| --- | ---: |", *counts])]
    between = "\n\n" if data.style == CHAT else ""
    example = data.splits["train"].slice(len(data.splits["train"]) - 1).to_pylist()[0]
    for reasoning in ("cot", "direct"):
        parts += [f"## A row of `{reasoning}`", fenced(between.join(data.task.write(example, reasoning, data.style)))]
    parts += [
        "## Origin" if was_edited(data.build) else "## Rebuild",
        fenced("\n".join(build_commands(data.build, data.noise))),
    ]
    if sources := source_names(data.build):
        parts.append("Run it in the folder that holds the sources, unless they are Hub ids.")
        parts += ["## Sources", f"Built from {', '.join(map(literal, sources))}.", *credit_lines(credits_of(data))]
    return str(DatasetCard(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n"))
