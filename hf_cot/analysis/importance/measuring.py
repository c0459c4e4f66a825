"""From a model and its traces to the importance of every step, as plain data."""

import pandas as pd

from hf_cot.analysis.importance import ImportanceSettings
from hf_cot.analysis.importance.effects import importances
from hf_cot.analysis.importance.sampling import Plan, Sampler
from hf_cot.analysis.importance.traces import file_traces, own_traces
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.core.hub.local_paths import public_settings
from hf_cot.core.notices import notify, progress_bar
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.evaluation.run import Run
from hf_cot.evaluation.saved_runs import open_evaluator
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.generation.generator import Generator
from hf_cot.plugins.task import CHAT

_COLUMNS = ["trace", "step", "text", "importance", "low", "high"]
_AS_IN_EVALUATION = ("batch_size", "server", "server_model", "max_new_tokens")


def _open(run: Run, settings: ImportanceSettings) -> tuple[Evaluator, Generator]:
    """With neither a run nor a dataset to give the style, a model that has a chat template is asked in that."""
    is_free = not (run.saved.run or run.tests)
    chats = is_free and run.tokenizer.chat_template and CHAT in run.chains.task.styles
    given = {name: getattr(settings, name) for name in _AS_IN_EVALUATION}
    options = EvaluationSettings(max_samples=1, style=settings.style or (CHAT if chats else None), **given)
    evaluator, generator = open_evaluator(run.saved, run.chains, options)
    generator.will_sample = True
    return evaluator, generator


def _check(plans: list[Plan], longest: int) -> None:
    """A trace that the model wrote itself may end at its last position. What would follow then counts as cut off."""
    require(any(plan.steps for plan in plans), "No trace has a step before its answer, so there is none to measure.")
    for plan in plans:
        require(
            plan.trace.split or len(plan.starts[-1].ids) <= longest,
            f"{plan.trace.place} has {plan.tokens:,} tokens with its prompt, and the model can go on from at most "
            f"{longest:,}. Remove the row, or give the model a longer context.",
        )


def _announce(plans: list[Plan], cost: Record) -> None:
    steps = sum(len(plan.steps) for plan in plans)
    notify(
        f"The cost: {cost['continuations']:,} continuations, for {steps:,} steps in {len(plans):,} traces. That is "
        f"{cost['likely_tokens']:,} new tokens if each is as long as the rest of its trace, and at most "
        f"{cost['most_tokens']:,}. If it is stopped, the same command resumes."
    )


def _measured(sampler: Sampler, plan: Plan) -> Record:
    trace, tallies = plan.trace, sampler.tallies(plan)
    effects = zip(plan.steps, importances(tallies), strict=True)
    return {
        "trace": trace.number,
        "split": trace.split,
        "question": trace.question.row["question"],
        "answer": trace.question.row["answer"],
        "prompt": trace.question.prompt,
        "output": trace.text,
        "correct": sampler.is_right(trace),
        "max_new_tokens": plan.starts[0].limit,
        "accuracy": [tally.accuracy() for tally in tallies],
        "steps": [{"step": at, **step._asdict(), **effect} for at, (step, effect) in enumerate(effects, 1)],
    }


def measure_importance(run: Run, settings: ImportanceSettings) -> Record:
    evaluator, generator = _open(run, settings)
    traces = file_traces(evaluator, settings) if settings.traces else list(own_traces(evaluator, generator, settings))
    sampler = Sampler(evaluator, generator, settings, run.record.token_limit)
    plans = list(map(sampler.plan, traces))
    _check(plans, generator.longest_prompt)
    _announce(plans, cost := sampler.cost(plans))
    found = []
    with progress_bar("Importance", len(plans), "trace") as bar:
        for plan in plans:
            found.append(_measured(sampler, plan))
            bar.update()
    rows = [{"trace": each["trace"], **step} for each in found for step in each["steps"]]
    model = {} if run.saved.run else public_settings({"model_name_or_path": run.saved.name})
    return {
        "sources": model | run.record.sources,
        "task": evaluator.task.name,
        "style": evaluator.style,
        "own_prompts": sum(trace.has_own_prompt for trace in traces),
        "not_in_form": sum(not plan.is_in_form for plan in plans),
        "cost": cost,
        "traces": found,
        "frame": pd.DataFrame(rows, columns=_COLUMNS),
    }
