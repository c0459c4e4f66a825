"""Training from scratch on symbols, or fine-tuning a pretrained model. These names are what a recipe needs."""

from hf_cot.training.config import parse_config
from hf_cot.training.job import load_training_data, train

__all__ = ["load_training_data", "parse_config", "train"]
