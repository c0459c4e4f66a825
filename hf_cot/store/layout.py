"""The names of the files in a run's or a sweep's folder, and finding those that are there."""

import re
from collections.abc import Iterable
from pathlib import Path

HISTORY = "history.jsonl"
# An evaluation's scores as rows, and as flat keys. The second is written last, and hf_cot reads nothing from it.
EVAL_SCORES = "eval_scores.json"
EVAL_RESULTS = "eval_results.json"
TRAIN_RESULTS = "train_results.json"
EVAL_SETTINGS = "eval_settings.json"
# What a model has written towards a result. It is hidden, so its folder still counts as empty.
KEPT_OUTPUTS = ".kept_outputs.jsonl"
# Beside the weights of a model that its method runs in a way of its own.
RUNNER = "hf_cot_runner.json"
RUNNER_FORMAT_VERSION = 1
METHOD_WEIGHTS = "hf_cot_method.safetensors"
# Hashes of the questions that a run, and every run that it descends from, was trained on.
TRAINED_QUESTIONS = "trained_questions.npy"
# Holds the weights after 2, 4, 8 and so on passes over the rows, each as a checkpoint without its optimiser.
EARLY_WEIGHTS = "early_weights"
GRADIENT_NORMS = "gradient_norms.json"
PREDICTIONS = "predictions"
EVALUATIONS = "evaluations"
# Ends the name of an evaluation in parts, after the number of hops.
AT_ONCE = "hops-at-once"
ANALYSES = "analyses"
REPORT = "report"
REPORT_PAGE = "report.html"
PULLED_RESULTS = Path("outputs", "hub")

SWEEP_FORMAT_VERSION = 2
SWEEP_RECORD = "hf_cot_sweep.json"
SWEEP_RUNS = "runs"
SWEEP_DATA = "data"

# What the libraries save, as patterns.
MODEL_FILES = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
    RUNNER,
    METHOD_WEIGHTS,
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", ADAPTER_CONFIG, RUNNER, METHOD_WEIGHTS)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
TRAINER_FILES = (
    *("optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state.pth", "rng_state_[0-9]*.pth", "trainer_state.json"),
    *("training_args.bin", "optimizer.bin", "pytorch_model_fsdp.bin", "*_0/__*.distcp", "*_0/.metadata"),
)
CHECKPOINT_RECORD = "hf_cot_checkpoint.json"
# Marks the folder of a deleted checkpoint, which stays for the files that somebody else put in it.
REMOVED = ".hf_cot_removed"
CHECKPOINT_FILES = (
    *MODEL_FILES,
    *ADAPTER_FILES,
    *TOKENIZER_FILES,
    *TRAINER_FILES,
    TRAINED_QUESTIONS,
    CHECKPOINT_RECORD,
)
# What follows the name of some weights in a folder of results: hashes, and the limits of an evaluation.
_NAMED_WORD = r"(?:attention|reasoning|temperature|seed|server|scoring)_[\w.]+"
_RESULT_WORDS = rf"(?:-(?:[0-9a-f]{{8}}|\d+(?:rows|tokens|samples|shots|{AT_ONCE})|{_NAMED_WORD}))*"


def matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    return [path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)]


def checkpoint_folders(folder: Path) -> dict[int, Path]:
    """By step, oldest first, whether complete or not."""
    names = (re.fullmatch(r"checkpoint-([0-9]+)", path.name) for path in folder.glob("checkpoint-*") if path.is_dir())
    found = ((int(name[1]), folder / name[0]) for name in names if name)
    return dict(
        sorted(
            (step, path) for step, path in found if (path / CHECKPOINT_RECORD).exists() or not (path / REMOVED).exists()
        )
    )


def result_folders(parent: Path, weights: str | None = None) -> list[Path]:
    """The folders that hf_cot named, in `analyses/` or `evaluations/`, for the weights of this name or for any."""
    name = re.escape(weights) if weights else r"(?:final|checkpoint-\d+|end-\d+)"
    return sorted(path for path in parent.glob("*") if re.fullmatch(name + _RESULT_WORDS, path.name) and path.is_dir())
