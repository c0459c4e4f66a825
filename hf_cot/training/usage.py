"""The one screen of `train --help`, which needs none of the slow imports."""

import sys

from hf_cot.plugins.arguments import PRETRAINED_DEFAULTS, SCRATCH_DEFAULTS, ChainArguments, ScratchArguments

_USAGE = """\
Usage: hf-cot train [--config FILE.yaml] [flags]

Train one model with or without chains of thought, and score it. The same
command resumes it. `accelerate launch recipes/sft_cot.py` takes these flags.

  --dataset_name NAME        A folder or Hub id. Default: the demo's graph.
  --output_dir DIR           Default: outputs/ and the --reasoning.
  --reasoning cot|direct     Train on the steps too, or on the answer alone.
  --method NAME              The way of training. Default: {method}.
  --init_from RUN            Start from the weights of an earlier run.
  --model_name_or_path NAME  Tune a pretrained model. Default: a new GPT-2.
  --use_peft                 Tune it with LoRA.
  --n_layer N, --n_embd N    The new GPT-2's size. Default: {n_layer} and {n_embd}.
  --max_steps N              Default: {max_steps}, or one epoch of tuning.
  --learning_rate X          Default: {learning_rate}, or {tuning_rate} in tuning.
  --per_device_train_batch_size N  Default: {per_device_train_batch_size}, or {tuning_batch} in tuning.
  --noise_ratio X            The chance that a training chain is corrupted.
  --seed N                   Default: 0.
  --push_to_hub              Upload checkpoints and model to a private repo.
  --overwrite                Discard the run in --output_dir and start again.
  --json                     Print the results as JSON.
  --help-all                 Every flag, with those of each method and Trainer."""


def answer_help(words: list[str]) -> None:
    if "-h" in words or "--help" in words:
        tuning = PRETRAINED_DEFAULTS["learning_rate"], PRETRAINED_DEFAULTS["per_device_train_batch_size"]
        defaults = vars(ChainArguments()) | vars(ScratchArguments()) | SCRATCH_DEFAULTS
        print(_USAGE.format(**defaults, tuning_rate=tuning[0], tuning_batch=tuning[1]))
        sys.exit(0)
