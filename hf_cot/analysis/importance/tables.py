"""An importance result as rows, tables and shaded text."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from hf_cot.core.blocks import Numbers, Passage, Passages, Record, Shaded, Table, spread
from hf_cot.plugins.analysis import measured

_MOST_STEPS = 10
_LETTERS = 70


def _is_clear(step: Record) -> bool:
    return step["low"] > 0 or step["high"] < 0


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LETTERS else f"{line[: _LETTERS - 1]}…"


def _interval(step: Record) -> Numbers:
    value, low, high = step["importance"], step["low"], step["high"]
    return Numbers(f"{value:+.2f} ({low:+.2f} to {high:+.2f})", {"": value, "low": low, "high": high})


def tidy_rows(result: Record) -> list[Record]:
    """`trace_step` is 0 for the accuracy from the prompt alone."""
    rows = []
    for trace in result["traces"]:
        split, number = trace["split"], trace["trace"]
        for at, accuracy in enumerate(trace["accuracy"]):
            rows.append(measured(split, "accuracy_after", accuracy, trace=number, trace_step=at))
        for step in trace["steps"]:
            value = step | {"share": step["importance"], "n": trace["accuracy"][0]["n"]}
            rows.append(measured(split, "importance", value, trace=number, trace_step=step["step"]))
    return rows


def _by_split(traces: list[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for trace in traces:
        found[trace["split"] or "the file"].append(trace)
    return found


def _means(traces: list[Record]) -> dict[str, float]:
    return {
        "right": fmean(trace["correct"] for trace in traces),
        "accuracy from the prompt": fmean(trace["accuracy"][0]["share"] for trace in traces),
        "from the last step": fmean(trace["accuracy"][-1]["share"] for trace in traces),
        "has a clear fall": fmean(any(step["high"] < 0 for step in trace["steps"]) for trace in traces),
        "has a clear rise": fmean(any(step["low"] > 0 for step in trace["steps"]) for trace in traces),
    }


def _strongest(traces: list[Record]) -> Table:
    steps = [(trace, step) for trace in traces for step in trace["steps"] if step["importance"]]
    steps.sort(key=lambda each: -abs(each[1]["importance"]))
    rows = [["trace", "step", "text", "accuracy before", "after", "importance"]]
    for trace, step in steps[:_MOST_STEPS]:
        around = (f"{trace['accuracy'][step['step'] + shift]['share']:.2f}" for shift in (-1, 0))
        rows.append([str(trace["trace"]), str(step["step"]), _short(step["text"]), *around, _interval(step)])
    note = "The largest of many estimates is too large on average. Sample it anew before you quote it."
    return Table("importance-steps", "The steps that mattered most, with 95% intervals", rows, note, labels=3)


def _notes(result: Record) -> Iterator[str]:
    traces, total = result["traces"], result["cost"]["continuations"]
    steps = [step for trace in traces for step in trace["steps"]]
    yield (
        f"{sum(map(_is_clear, steps)):,} of {len(steps):,} steps are clear: their interval leaves out 0. If no step "
        f"mattered, up to about {len(steps) / 20:,.1f} would be."
    )
    if cut_off := sum(place["cut_off"] for trace in traces for place in trace["accuracy"]):
        yield (
            f"{cut_off:,} of {total:,} continuations were cut off by the token limit. They count as wrong, and each "
            "interval is widened to hold however they would have ended. Raise --max-new-tokens to narrow it."
        )
    if result["not_in_form"]:
        yield f"{result['not_in_form']:,} traces are not in the task's form, and are cut into words or sentences."
    if result["own_prompts"]:
        yield f"{result['own_prompts']:,} of {len(traces):,} traces follow the file's own prompt, as it stands."


def tables(result: Record) -> Iterator[Table | str]:
    traces = result["traces"]
    rows = [["split", "judged as", "traces", *_means(traces)]]
    for split, own in _by_split(traces).items():
        rows.append([split, result["task"], f"{len(own):,}", *(f"{value:.3f}" for value in _means(own).values())])
    yield Table("importance", "Means over the traces", rows, labels=2)
    yield _strongest(traces)
    yield from _notes(result)


def _passage(trace: Record) -> Passage:
    text, parts, start = trace["output"], [], 0
    for step, before, after in zip(trace["steps"], trace["accuracy"], trace["accuracy"][1:], strict=False):
        hint = f"Step {step['step']}: {_interval(step)}. Accuracy: {before['share']:.2f}, then {after['share']:.2f}."
        if before["cut_off"] or after["cut_off"]:
            hint += f" Cut off: {before['cut_off']} of {before['n']} before, and {after['cut_off']} after."
        parts.append(Shaded(text[start : step["end"]], step["importance"], hint, _is_clear(step)))
        start = step["end"]
    verdict = "right" if trace["correct"] else f"wrong (the answer is {_short(trace['answer'])})"
    about = ", ".join(filter(None, (f"Trace {trace['trace']}", trace["split"], f"{len(parts):,} steps", verdict)))
    prompt = trace["prompt"] + "\n" * (not trace["prompt"].endswith("\n"))
    return Passage(f"{about}: {_short(trace['question'])}", prompt, parts, text[start:], trace["accuracy"])


def shaded_traces(result: Record) -> Passages:
    note = (
        "A blue step raises the accuracy of what follows, and an orange one lowers it. A step is underlined where its "
        "95% interval leaves out 0, and any other shade may be noise. Point at a step for its numbers, and click on "
        "the curve to go to one."
    )
    return Passages("each trace", list(map(_passage, result["traces"])), "accuracy from after so many steps", note)


def over_seeds(saved: list[Any]) -> Table:
    groups = defaultdict(list)
    for each in saved:
        for split, traces in _by_split(each.record["traces"]).items():
            groups[each.label(each.cell.label), split].append(_means(traces))
    names = list(next(iter(groups.values()))[0])
    rows = [[*key, *(spread([means[name] for means in seeds]) for name in names)] for key, seeds in groups.items()]
    title = "The mean over seeds, and its standard deviation"
    return Table("importance-over-seeds", title, [["setting", "split", *names], *rows], labels=2)
