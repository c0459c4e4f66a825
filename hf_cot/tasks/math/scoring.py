"""Saved maths outputs under the three rules, alone or as a paired comparison. Nothing here needs torch."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from hf_cot.data.groups import rows_by_type
from hf_cot.evaluation.comparisons.estimator import paired_estimate
from hf_cot.evaluation.comparisons.pairing import Paired, question_numbers
from hf_cot.evaluation.comparisons.parts import Asked, part_of
from hf_cot.evaluation.intervals import by_question
from hf_cot.evaluation.scores import FORMAT_SHARE, format_warning
from hf_cot.store.scores import wilson_interval
from hf_cot.tasks.math import IN_ORDER, RULES, Math, rule_verdicts
from hf_cot.tasks.math.answers import final_answer, is_settled, last_box, marked_answer
from hf_cot.tasks.math.gold_answers import gold_warnings
from hf_cot.tasks.math.numbers import number_value
from hf_cot.tasks.math.paper_rule import paper_answer, paper_gold
from hf_cot.tasks.math.values import TIME_LIMIT_SECONDS, compare_values
from hf_cot.tasks.shared.saved_outputs import SavedOutput, SavedOutputs, text_before

_SENTENCE_END = re.compile(r"[.!?][\"')*$\s]*\Z|(?:\\[\])]|\$|\*\*)\s*\Z")


class Judged(NamedTuple):
    question: int
    """The same for all rows that ask one question."""

    right: dict[str, bool]
    parsed: dict[str, bool]
    cut_off: bool
    mid_sentence: bool
    """The row does not say whether it was cut off, and looks as if it was."""

    timed_out: bool


def _gold(row: SavedOutput) -> str:
    """The same for every spelling of a number."""
    return str(number_value(row.gold) or row.gold)


def _judge(row: SavedOutput, question: int) -> Judged:
    answers = marked_answer(row.reply), final_answer(row.reply), paper_answer(row.output)
    parsed = {rule: answer is not None for rule, answer in zip(RULES, answers, strict=True)}
    ordered = row.matcher == IN_ORDER
    right, answered = rule_verdicts(row.reply, row.output, row.gold, ordered), is_settled(row.reply)
    # `hf-cot evaluate` stops at the answer, so what runs on after one must not count against it here.
    if cut_off := bool(row.reached_limit) and not answered:
        right |= dict.fromkeys(Math.answer_verdicts, False)
    ended = answered or parsed["strict"] or last_box(row.reply) or _SENTENCE_END.search(row.reply[-40:])
    mid_sentence = row.reached_limit is None and not ended and len(row.reply.split()) > 3
    timed_out = answers[1] is not None and compare_values(answers[1], row.gold, ordered) is None
    return Judged(question, right, parsed, cut_off, mid_sentence, timed_out)


def _judge_all(rows: list[SavedOutput]) -> list[Judged]:
    [questions] = question_numbers([[Asked(row.place, row.question, _gold(row)) for row in rows]], Math())
    return list(map(_judge, rows, questions))


def _shares(judged: list[Judged], rule: str) -> list[float]:
    """Of right outputs for each question, in the order of the questions' numbers."""
    rows = sorted(judged, key=lambda row: row.question)
    return by_question((row.question for row in rows), (row.right[rule] for row in rows))


def _accuracies(judged: list[Judged]) -> dict[str, Any]:
    n = len({row.question for row in judged})
    scores: dict[str, Any] = {"n": n, "outputs": len(judged)}
    for rule in RULES:
        right = math.fsum(_shares(judged, rule))
        scores[rule] = right / n
        scores[f"{rule}_low"], scores[f"{rule}_high"] = wilson_interval(right, n)
        scores[f"{rule}_unparsed"] = sum(not row.parsed[rule] and not row.cut_off for row in judged)
    return scores


def _warnings(rows: list[SavedOutput], judged: list[Judged], scores: dict[str, Any]) -> list[str]:
    unsure = sum(row.mid_sentence and row.right["flexible"] for row in judged)
    not_whole = sum(paper_gold(row.gold) is None for row in rows)
    lenient = sum(row.right["paper"] and not row.right["flexible"] for row in judged)
    echoes = sum(text_before(row.question or "", row.reply) is not None for row in rows)
    counted = {
        "replies hold their question. If that is an echo, name the whole prompt with --prompt-column.": (
            echoes if 2 * echoes > len(rows) else 0
        ),
        "outputs were cut off by the token limit, and count as wrong.": scores["cut_off"],
        f"outputs stop mid-sentence and may be cut off; {unsure:,} of them count as right. "
        "Save a `finish_reason` or `cut_off` column to settle it.": scores["mid_sentence"],
        f"comparisons took over {TIME_LIMIT_SECONDS} seconds, and count as wrong.": scores["timed_out"],
        "gold answers are not whole numbers, which `paper`, a rule for GSM8K, never finds.": not_whole,
        "outputs are right by `paper` alone, which rounds and reads past the end of the reply.": (
            lenient if lenient >= FORMAT_SHARE * scores["paper"] * len(rows) else 0
        ),
    }
    warning = format_warning(scores["strict"], scores["flexible"])
    warnings = [*([warning] if warning else []), *gold_warnings([(row.place, row.gold) for row in rows])]
    return warnings + [f"{n:,} of {len(rows):,} {text}" for text, n in counted.items() if n]


def _summary(rows: list[SavedOutput], judged: list[Judged], left_out: list[str]) -> dict[str, Any]:
    scores = _accuracies(judged)
    recorded = any(row.reached_limit is not None for row in rows)
    scores["cut_off"] = sum(row.cut_off for row in judged) if recorded else None
    scores["mid_sentence"] = sum(row.mid_sentence for row in judged)
    scores["timed_out"] = sum(row.timed_out for row in judged)
    groups = rows_by_type([row.type for row in rows])
    scores["types"] = {name: _accuracies([judged[index] for index in members]) for name, members in groups.items()}
    warnings = _warnings(rows, judged, scores)
    if left_out:
        warnings.append(
            f"{len(left_out):,} rows were left out, as their gold answer marks a missing value or a spreadsheet has "
            f"damaged it. The first is {left_out[0]}."
        )
    return scores | {"left_out": len(left_out), "warnings": warnings}


def score_outputs(saved: SavedOutputs) -> dict[str, Any]:
    """docs/reference/scoring.md lists the keys."""
    return _summary(saved.rows, _judge_all(saved.rows), saved.left_out)


def _as_prediction(row: SavedOutput, judged: Judged) -> dict[str, Any]:
    asked = {"place": row.place, "question": row.question, "answer": _gold(row), "type": row.type}
    return asked | {"correct": judged.right["flexible"], "verdicts": judged.right}


def judged_rows(saved: SavedOutputs) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows as a comparison takes them, and the warnings about them."""
    judged = _judge_all(saved.rows)
    return list(map(_as_prediction, saved.rows, judged)), _summary(saved.rows, judged, saved.left_out)["warnings"]


def _difference(paired: Paired, rule: str) -> dict[str, Any]:
    first, second = paired.values(f"{rule}_accuracy")
    found = paired_estimate(first, second)
    better = {"only_first": int((second < first).sum()), "only_second": int((second > first).sum())}
    measures = {"low": found.low, "high": found.high, "p": found.p, **better}
    return {rule: found.difference} | {f"{rule}_{key}": value for key, value in measures.items()}


def compare_outputs(first: SavedOutputs, second: SavedOutputs) -> dict[str, Any]:
    """Both files on the questions that they share. Under each rule's name is the second minus the first."""
    judged, summaries = [_judge_all(saved.rows) for saved in (first, second)], []
    one, other = (
        part_of(list(map(_as_prediction, saved.rows, own)), Math())
        for saved, own in zip((first, second), judged, strict=True)
    )
    paired = Paired([one], [other], Math())
    for saved, own, columns in zip((first, second), judged, paired.columns, strict=True):
        kept = np.flatnonzero(columns >= 0)
        rows, verdicts = [saved.rows[at] for at in kept], [own[at]._replace(question=columns[at]) for at in kept]
        summaries.append(_summary(rows, verdicts, saved.left_out) | {"unpaired": len(saved.rows) - len(rows)})
    difference = {key: value for rule in RULES for key, value in _difference(paired, rule).items()}

    unpaired, warnings = [summary["unpaired"] for summary in summaries], []
    if any(unpaired):
        warnings.append(
            f"{unpaired[0]:,} rows of the first file and {unpaired[1]:,} of the second have no partner: left out."
        )
    for rule in ("strict", "paper"):
        if not difference["flexible_low"] <= difference[rule] <= difference["flexible_high"]:
            warnings.append(
                f"The difference is {difference[rule]:+.3f} by `{rule}` but {difference['flexible']:+.3f} by "
                "`flexible`: the gap between the two is format, not reasoning."
            )
    return {
        "n": paired.n,
        "first": summaries[0],
        "second": summaries[1],
        "difference": difference,
        "warnings": warnings,
    }
