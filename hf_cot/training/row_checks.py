"""A new run is refused if its rows would make it another run than its record says."""

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset, row_batches, with_steps
from hf_cot.plugins.task_protocols import ChecksSteps
from hf_cot.store.runs import RunRecord
from hf_cot.training.config import RunConfig
from hf_cot.training.teachers import teachers_of


def _learnt_from(config: RunConfig) -> list[RunRecord]:
    """The run that it starts from, and those that teach it."""
    return [each.record for each in (config.earlier, *teachers_of(config.settings).values()) if each and each.record]


def has_inherited_noise(config: RunConfig, data: ChainDataset) -> bool:
    """Whether a run that it learns from was trained with the same noise."""
    return any(run.dataset["noise"] == data.noise for run in _learnt_from(config))


def check_steps(config: RunConfig, data: ChainDataset) -> None:
    """A CoT run has steps to learn from, and a run with a form or with noise in its steps has seen it."""
    train, noise = data.splits["train"], data.added_noise
    if config.chains.reasoning == "direct":
        return
    if config.method.reads_steps(config.method_settings):
        require(
            len(with_steps(train.select(["steps"])))
            or all(data.task.is_fact(row) for rows in row_batches(train) for row in rows),
            "No training row has a step, so a CoT run would learn only answers. Use --reasoning direct, or a --method "
            "that samples its own steps.",
        )
        for name, part in data.parts.items():
            require(
                part.plain_task.has_steps or len(with_steps(part.splits["train"].select(["steps"]))),
                f"The part {name} has no steps, so a CoT run would learn to answer it without reasoning. Leave it out "
                "of the mixture, or use a --method that samples its own steps.",
            )
        # A reward by the task's check goes by the question, and not by the row's steps.
        if config.method.is_supervised or not all(isinstance(part.task, ChecksSteps) for part in data.each):
            return
    else:
        taught = [(run.form.name, run.form.keep_every) for run in _learnt_from(config)]
        require(
            data.form.name == "full" or (data.form.name, data.form.keep_every) in taught,
            f"With these settings --method {config.method.name} never reads a row's steps, so nothing would teach "
            f"--chain_form {data.form.name}. Start from a run that was trained in that form.",
        )
    if noise and noise["target"] == "steps":
        require(
            has_inherited_noise(config, data),
            f"With these settings --method {config.method.name} never reads a row's steps, so their noise would change "
            "nothing. Put the noise in the answer, or start from a run that was trained with it.",
        )
