"""A dataset folder's card: what `load_dataset` needs to find its configs, and what a reader needs to know."""

import re
import shlex
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData

from hf_cot.data.chains import ChainDataset
from hf_cot.data.credits import credit_lines, credits_of, source_names
from hf_cot.hub.names import variant_folder

# Config name -> the subfolder that holds its Parquet files.
CONFIG_FOLDERS = {"default": "chains", "cot": "cot", "direct": "direct"}
PAPER = "*Compositional Generalization from Learned Skills via CoT Training* (Yao et al.)"

_SPLITS = {
    "train": "what the model is trained on",
    "train_sample": "a sample of the multi-hop training rows, noise included",
    "atomic_id": "one-hop facts that training chains may use",
    "atomic_ood": "one-hop facts that are trained only on their own",
    "test_id": "unseen chains with nothing held out in them",
    "test_ood": "chains of held-out {split_by}s only",
    "test_mixed": "chains with both",
    "test": "the test questions",
}
_HELD_OUT = {"fact": "facts", "relation": "relations", "pair": "adjacent relation pairs"}


def fenced(text: str, language: str = "text") -> str:
    """A code block that no run of backticks in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def literal(text: str) -> str:
    """A code span on one line, in which nothing is read as Markdown or HTML."""
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    space = " " * ("`" in text)
    return f"{ticks}{space}{' '.join(text.split())}{space}{ticks}"


def _holds(split: str, settings: dict[str, Any]) -> str:
    if "split_by" in settings or split in ("train", "test"):
        return _SPLITS.get(split, "").format(**settings)
    return "the rows that `--holdout` names" if split == "test_ood" and settings.get("holdout") else "further tests"


def build_command(build: dict[str, Any], noise: dict[str, Any] | None) -> str:
    settings = dict(build["settings"])
    if noise:
        settings |= {f"noise_{key}": noise[key] for key in ("ratio", "target", "seed")}
        if settings["noise_target"] == "steps":  # the default, and not every command has the flag
            del settings["noise_target"]
    words = ["hf-cot", "data", build["command"], "--out", "DIR"]
    for key, values in settings.items():
        for value in values if isinstance(values, list) else [values]:
            flag = f"--{key.replace('_', '-')}"
            if value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)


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


def dataset_card(data: ChainDataset) -> str:
    metadata = DatasetCardData(
        task_categories=["text-generation"], tags=["hf_cot", "chain-of-thought"], configs=card_configs(data)
    )
    settings = data.build["settings"]
    parts = [
        f"# Chains of the {data.task.name} task",
        f"Built with hf_cot, which implements {PAPER}. "
        "The default config has `question`, `steps` and `answer`. The configs `cot` and `direct` have "
        "`prompt` and `completion`, ready for TRL's `SFTTrainer`.",
        "\n".join(
            ["| split | rows | holds |", "| --- | ---: | --- |"]
            + [f"| `{name}` | {n:,} | {_holds(name, settings)} |" for name, n in data.sizes.items()]
        ),
    ]
    if "split_by" in settings:
        parts.append(
            f"Out of distribution (OOD) means here that {100 * settings['ood_fraction']:g}% of the "
            f"{_HELD_OUT[settings['split_by']]} occur in no training chain. Every fact is trained as a one-hop row."
        )
    if data.noise:
        parts.append(
            f"Noise (target `{data.noise['target']}`, ratio {data.noise['ratio']:g}) changed {data.noise['rows']:,} "
            "training rows. Their `clean_steps` and `clean_answer` hold the truth."
        )
    if data.counts:
        counts = (f"| {name.replace('_', ' ')} | {n:,} |" for name, n in data.counts.items())
        parts += ["## From the source", "\n".join(["| of | number |", "| --- | ---: |", *counts])]
    between = "\n\n" if data.style == "chat" else ""
    example = data.splits["train"].slice(len(data.splits["train"]) - 1).to_pylist()[0]
    for reasoning in ("cot", "direct"):
        parts += [f"## A row of `{reasoning}`", fenced(between.join(data.task.write(example, reasoning, data.style)))]
    parts += ["## Rebuild", fenced(build_command(data.build, data.noise))]
    if data.build["command"] != "composition" or "triples" in settings:
        parts.append("Run it in the folder that holds the sources, unless they are Hub ids.")
    if sources := source_names(data.build):
        parts += ["## Sources", f"Built from {', '.join(map(literal, sources))}.", *credit_lines(credits_of(data))]
    return str(DatasetCard(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n"))
