"""Keeping the weights after 2, 4, 8 and so on passes over the rows, before a model has learnt wrong ones by heart."""

from typing import Any

import numpy as np
from transformers import TrainerCallback

from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.sameness import first_of_each, table_hashes
from hf_cot.plugins.builds import teachers_of
from hf_cot.plugins.task_protocols import has_parts
from hf_cot.store.layout import EARLY_WEIGHTS
from hf_cot.training.method_trainer import MethodTrainer
from hf_cot.training.order import has_own_share

_FIRST_PASSES = 2
# However few the rows are, no weights are kept before this step.
FIRST_STEP = 10


def is_checked_by_facts(data: ChainDataset) -> bool:
    """Whether each hop of its training rows can be asked as a fact, which learning a row by heart does not change."""
    rows = (row for batch in row_batches(data.splits["train"]) for row in batch)
    return has_parts(data.task) and any(map(data.task.is_fact, rows))


def _passes_over_chains(data: ChainDataset, atomic_share: float, is_labelled: bool, made_rows: int | None) -> float:
    """In one epoch of one task, which had `made_rows` before a mixture's weights repeated them.

    A teacher's samples repeat its questions too. With a share of each batch for facts, chains come more or less often.
    """
    train = data.splits["train"]
    facts = np.zeros(len(train), bool)
    if data.task.can("is_fact"):
        facts = np.array([data.task.is_fact(row) for batch in row_batches(train) for row in batch])
    repeats = len(train) / (made_rows or len(train))
    if is_labelled and not facts.all():
        questions = first_of_each(table_hashes(data.task, train.filter(~facts)))
        repeats = len(questions) / len(np.unique(questions))
    return repeats * ((1 - atomic_share) / (1 - facts.mean()) if has_own_share(facts, atomic_share) else 1)


def passes_an_epoch(data: ChainDataset, atomic_share: float, only: str | None = None) -> float:
    """For a mixture this is the most of any part, unless `only` names one."""
    is_labelled = bool(teachers_of(data.build))
    if not data.is_mixture:
        return _passes_over_chains(data, atomic_share, is_labelled, None)
    return max(
        _passes_over_chains(part, atomic_share, is_labelled, data.counts.get(f"{name}_training_rows"))
        for name, part in data.parts.items()
        if only in (None, name) and part.sizes["train"]
    )


class _EarlyWeights(TrainerCallback):
    def __init__(self, trainer: MethodTrainer) -> None:
        self.trainer, config = trainer, trainer.config
        passes = passes_an_epoch(trainer.data, 0 if config.model.model_name_or_path else config.scratch.atomic_share)
        self.first = max(FIRST_STEP, round(_FIRST_PASSES * trainer.steps_per_epoch / passes))

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """It saves before the next step, and so a run that resumes or is extended at this one misses none."""
        trainer, (times, rest) = self.trainer, divmod(state.global_step, self.first)
        if rest or times.bit_count() != 1:
            return
        folder = trainer.folder / EARLY_WEIGHTS / f"checkpoint-{state.global_step}"
        trainer.write_checkpoint(folder, {}, lambda: trainer.save_model(str(folder), _internal_call=True))


def keep_early_weights(trainer: MethodTrainer) -> None:
    """Only where an audit can use them. Those of an earlier stage would read rows in another way than the last."""
    is_plain = trainer.config.method.is_supervised and not trainer.last_stage
    if is_plain and trainer.args.save_strategy != "no" and not all(map(is_checked_by_facts, trainer.data.each)):
        trainer.add_callback(_EarlyWeights(trainer))
