"""What every method shares: settings, batches, checkpoints and resuming. These three names are what a recipe needs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from hf_cot.training.usage import answer_help

if TYPE_CHECKING:
    from hf_cot.data.provenance import SourcedDataset
    from hf_cot.store.runs import RunRecord
    from hf_cot.training.config import RunConfig

__all__ = ["load_training_data", "parse_config", "train"]


def parse_config(args: list[str] | None = None) -> RunConfig:
    """The settings in `--config FILE.yaml` and the flags. By default they come from the command line."""
    answer_help(words := sys.argv[1:] if args is None else args)

    from hf_cot.training import launcher

    is_limited = args is None and launcher.lift_default_thread_limit()

    from hf_cot.core.notices import notify
    from hf_cot.training.config import build_config
    from hf_cot.training.flags import given_settings

    config = build_config(given_settings(words))
    if is_limited and config.trainer.device.type == "cpu":
        notify(f"Note: this process has one thread. For more, put {launcher.FLAG} N after `accelerate launch`.")
    return config


def load_training_data(config: RunConfig) -> SourcedDataset:
    """The dataset that the config names, with the noise that it asks for."""
    from hf_cot.training.plan import dataset_for

    return dataset_for(config.settings, config.folder)


def train(config: RunConfig, data: SourcedDataset) -> RunRecord:
    """Train, or resume, then save the model and score it. A run that has finished already is returned as it is."""
    from hf_cot.training.job import train_run

    return train_run(config, data)
