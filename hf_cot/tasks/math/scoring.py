"""Saved maths outputs under the three rules, alone or as a paired comparison. Nothing here needs torch."""

import re
from collections import Counter
from typing import Any, NamedTuple

from scipy.stats import binomtest

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.groups import rows_by_type
from hf_cot.data.sameness import question_key
from hf_cot.evaluation.intervals import paired_interval, wilson_interval
from hf_cot.evaluation.scores import FORMAT_SHARE, format_warning
from hf_cot.tasks.math import RULES, Math, rule_verdicts
from hf_cot.tasks.math.answers import final_answer, is_settled, last_box, marked_answer
from hf_cot.tasks.math.gold_answers import gold_warnings
from hf_cot.tasks.math.paper import paper_answer, paper_gold
from hf_cot.tasks.math.saved_outputs import SavedOutput, SavedOutputs, text_before
from hf_cot.tasks.math.values import TIME_LIMIT_SECONDS, compare_values, same_value

_SENTENCE_END = re.compile(r"[.!?][\"')*$\s]*\Z|(?:\\[\])]|\$|\*\*)\s*\Z")


class Judged(NamedTuple):
    right: dict[str, bool]
    parsed: dict[str, bool]
    cut_off: bool
    mid_sentence: bool
    """The row does not say whether it was cut off, and looks as if it was."""

    timed_out: bool


def _judge(row: SavedOutput) -> Judged:
    answers = marked_answer(row.reply), final_answer(row.reply), paper_answer(row.output)
    parsed = {rule: answer is not None for rule, answer in zip(RULES, answers, strict=True)}
    right, answered = rule_verdicts(row.reply, row.output, row.gold), is_settled(row.reply)
    # `hf-cot evaluate` stops at the answer, so what runs on after one must not count against it here.
    if cut_off := bool(row.reached_limit) and not answered:
        right |= dict.fromkeys(Math.answer_verdicts, False)
    ended = answered or parsed["strict"] or last_box(row.reply) or _SENTENCE_END.search(row.reply[-40:])
    mid_sentence = row.reached_limit is None and not ended and len(row.reply.split()) > 3
    timed_out = answers[1] is not None and compare_values(answers[1], row.gold) is None
    return Judged(right, parsed, cut_off, mid_sentence, timed_out)


def _accuracies(judged: list[Judged]) -> dict[str, Any]:
    scores: dict[str, Any] = {"n": len(judged)}
    for rule in RULES:
        right = sum(row.right[rule] for row in judged)
        scores[rule] = right / len(judged)
        scores[f"{rule}_low"], scores[f"{rule}_high"] = wilson_interval(right, len(judged))
        scores[f"{rule}_unparsed"] = sum(not row.parsed[rule] and not row.cut_off for row in judged)
    return scores


def _warnings(rows: list[SavedOutput], judged: list[Judged], scores: dict[str, Any]) -> list[str]:
    unsure = sum(row.mid_sentence and row.right["flexible"] for row in judged)
    not_whole = sum(paper_gold(row.gold) is None for row in rows)
    questions = [question_key(row.question) for row in rows if row.question]
    repeats = len(questions) - len(set(questions))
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
        "rows repeat a question, so the intervals are too narrow.": repeats,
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
    return _summary(saved.rows, [_judge(row) for row in saved.rows], saved.left_out)


def _by_question(rows: list[SavedOutput]) -> dict[tuple[str, int], SavedOutput]:
    """A question's second occurrence pairs with its second in the other file."""
    seen, keyed = Counter[str](), {}
    for row in rows:
        key = question_key(row.question or "")
        seen[key] += 1
        keyed[key, seen[key]] = row
    return keyed


def _pairs(first: list[SavedOutput], second: list[SavedOutput]) -> list[tuple[SavedOutput, SavedOutput]]:
    fix = "Give both files a `question` column with the bare question."
    if all(row.question for row in (*first, *second)):
        others = _by_question(second)
        pairs = [(row, others[key]) for key, row in _by_question(first).items() if key in others]
        require(pairs, f"The two files have no question in common. {fix}")
    else:
        require(
            len(first) == len(second),
            f"The files have {len(first):,} and {len(second):,} rows, and no questions to pair them by. {fix}",
        )
        pairs = list(zip(first, second, strict=True))
    for one, other in pairs:
        if not same_value(one.gold, other.gold):
            raise HfCotError(
                f"{one.place} is paired with {other.place}, but their gold answers are {one.gold[:40]} and "
                f"{other.gold[:40]}. Compare outputs on the same questions, in one order or with a `question` column."
            )
    return pairs


def compare_outputs(first: SavedOutputs, second: SavedOutputs) -> dict[str, Any]:
    """Both files on the questions that they share. Under each rule's name is the second minus the first."""
    pairs = _pairs(first.rows, second.rows)
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    judged = [[_judge(row) for row in rows] for rows in sides]
    difference: dict[str, Any] = {}
    for rule in RULES:
        table = Counter((one.right[rule], other.right[rule]) for one, other in zip(*judged, strict=True))
        lost, gained = table[True, False], table[False, True]
        low, high = paired_interval(table[True, True], lost, gained, table[False, False])
        # McNemar's exact test.
        p = float(binomtest(gained, lost + gained).pvalue) if lost + gained else 1.0
        measures = {"low": low, "high": high, "p": p, "only_first": lost, "only_second": gained}
        difference |= {rule: (gained - lost) / len(pairs)} | {f"{rule}_{key}": value for key, value in measures.items()}

    unpaired, warnings = [len(first.rows) - len(pairs), len(second.rows) - len(pairs)], []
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
        "n": len(pairs),
        "first": _summary(sides[0], judged[0], first.left_out) | {"unpaired": unpaired[0]},
        "second": _summary(sides[1], judged[1], second.left_out) | {"unpaired": unpaired[1]},
        "difference": difference,
        "warnings": warnings,
    }
