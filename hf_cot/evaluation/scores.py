"""Scores as rows of text, which are the same in a terminal and on a page."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hf_cot.core.blocks import Numbers, Record, Rows, distinct, spread
from hf_cot.evaluation.step_scores import FIRST_FAULT, FIRST_WRONG_STEP, VALID_CHAIN, VALID_STEPS, WRONG_CHAIN
from hf_cot.plugins.analysis import measured
from hf_cot.store.runs import RunRecord
from hf_cot.store.scores import NOISY_LABELS, Score, ScoreSheet

# Format explains much of a score when a rule misses this share of the right answers.
FORMAT_SHARE = 0.1
_COUNTED = {
    "no_room": "rows have no room for their own chain, within the token limit and the model's positions. "
    "The predictions mark them `no_room`.",
    "cut_off": "outputs were cut off by the token limit, and count as wrong.",
    "unparsed": "outputs gave no answer, and count as wrong.",
    "no_end_token": "outputs ended with another token than the end of turn, so stock `generate` may not stop there.",
    "reasoned": "outputs hold more than an answer, though this arm is direct, or its form has no step before the "
    "answer. The predictions mark them `reasoned`.",
    "unknown_words": "rows have a word that the model's vocabulary lacks, and that it can neither read nor write. "
    "The predictions mark them `unknown_words`.",
    "asked_again": "outputs had no answer in the task's form, so the model was then asked for it. The predictions mark "
    "them `asked_again`.",
    "noisy_shots": "rows were asked after an example that noise has changed.",
    NOISY_LABELS: "rows have a step that noise corrupted, and whole chains and hops are judged against those corrupted "
    "labels. `true_chain` is judged against the truth.",
}
STEP_TITLES = {VALID_STEPS: "valid steps", WRONG_CHAIN: "right answer, wrong chain"}
_NOT_SCORED = {
    "trained": "rows are left out, since the model was trained on their question.",
    "repeated": "rows are left out, since they repeat a question.",
}


def history_rows(run: RunRecord) -> list[Record]:
    """The loss and the scores by step. Final scores, which are on more rows, take the place of the curve's last."""
    rows, final = [], run.scores() if run.has_scores else ScoreSheet()
    end = run.final_step if final.rows else None
    for entry in run.history():
        loss = [measured("train", "loss", entry["loss"])] if "loss" in entry else []
        scores = entry["scores"].tidy() if entry["step"] != end else []
        rows += [{"step": entry["step"], "final": False, **row} for row in (*loss, *scores)]
    return rows + [{"step": end, "final": True, **row} for row in final.tidy()]


def best_shortcut(shortcuts: Record, split: str) -> float | None:
    return max(shortcuts.get(split, {}).values(), default=None)


def shortcut_table(shortcuts: Record) -> Rows:
    rules = distinct(rule for scores in shortcuts.values() for rule in scores)
    return [
        ["split", *rules],
        *(
            [split, *(f"{scores[rule]:.3f}" if rule in scores else "" for rule in rules)]
            for split, scores in shortcuts.items()
        ),
    ]


def _cell(score: Score | None) -> str:
    return spread([score.value]) if score else ""


def _interval(score: Score) -> str:
    return Numbers(f"{score.low:.3f} to {score.high:.3f}", {"low": score.low, "high": score.high})


def score_table(scores: ScoreSheet, shortcuts: Record | None = None) -> Rows:
    shown = distinct(row.measure for row in scores.rows if row.measure.endswith(("_accuracy", "_mean")))
    # On maths, the answer's accuracy is the flexible one.
    main = "flexible" if "flexible_accuracy" in shown else "answer"
    shown = [measure for measure in shown if measure not in ("flexible_accuracy", "majority_accuracy")]
    names = (re.sub(r"(?<=hop)(?=\d)", " ", measure.removesuffix("_accuracy")) for measure in shown)
    titles = ["whole chain" if name == "chain" else name for name in names]
    if any(row.measure == VALID_STEPS for row in scores.rows):
        shown, titles = [*shown, *STEP_TITLES], [*titles, *STEP_TITLES.values()]
    rows = [["split", "n", main, "95% interval", *titles]]
    for part in scores.listed_parts:
        answer, others = scores.parts[part]["accuracy"], (_cell(scores.get(part, measure)) for measure in shown)
        rows.append([part, f"{answer.n:,}", _cell(answer), _interval(answer), *others])
    if shortcuts:
        rows[0].append("best shortcut")
        for row in rows[1:]:
            best = best_shortcut(shortcuts, row[0])
            row.append("" if best is None else spread([best]))
    return rows


def fault_titles(scores: ScoreSheet, part: str) -> dict[str, str]:
    """By measure, the title of each kind of fault that is counted in a part."""
    kinds = (measure for measure in scores.parts.get(part, ()) if measure.startswith(FIRST_FAULT))
    return {measure: measure.removeprefix(FIRST_FAULT).replace("_", " ") for measure in kinds}


def fault_table(scores: ScoreSheet) -> Rows:
    """Only its header, if no chain was checked."""
    parts = [part for part in scores.main_parts if scores.get(part, VALID_CHAIN)]
    titles = {VALID_CHAIN: "no fault"}
    titles |= {measure: title for part in parts for measure, title in fault_titles(scores, part).items()}
    titles[FIRST_WRONG_STEP] = "mean first wrong step"
    return [
        ["split", *titles.values()],
        *([part, *(_cell(scores.get(part, name)) for name in titles)] for part in parts),
    ]


def size_tables(scores: ScoreSheet) -> Iterator[tuple[str, Rows]]:
    """For each split and each pair of units, the split's name and a table of its accuracy by the two sizes."""
    maps: dict[tuple[str, ...], dict[tuple[int, ...], Score]] = defaultdict(dict)
    for row in scores.rows:
        if row.measure == "accuracy" and row.sizes and len(row.sizes) == 2:
            maps[row.split, *row.sizes][tuple(row.sizes.values())] = row
    for (split, down, across), cells in maps.items():
        rows, columns = (sorted(set(sizes)) for sizes in zip(*cells, strict=True))
        lines = ([str(row), *(_cell(cells.get((row, column))) for column in columns)] for row in rows)
        yield split, [[f"{down}s \\ {across}s", *map(str, columns)], *lines]


def reported_ks(samples: int) -> list[int]:
    return sorted({samples, *(2**power for power in range(samples.bit_length()))})


def sampled_ks(scores: ScoreSheet, part: str) -> list[int]:
    samples = scores.get(part, "samples")
    return reported_ks(int(samples.value)) if samples else []


def sampling_table(scores: ScoreSheet) -> Rows:
    """Only its header, if nothing was sampled."""

    def text(split: str, measure: str) -> str:
        score = scores.get(split, measure)
        return f"{_cell(score)} ({_interval(score)})" if score and score.low is not None else _cell(score)

    rows = [["split", "measure", "answer", "whole chain", "guessing"]]
    for split in scores.scored_splits:
        for k in (ks := sampled_ks(scores, split)):
            rows.append(
                [split, f"pass@{k}", *(text(split, f"{kind}pass_at_{k}") for kind in ("", "chain_", "chance_"))]
            )
        rows += [[split, f"majority of {ks[-1]}", text(split, "majority_accuracy"), "", ""]] if ks else []
    return rows


def format_warning(strict: float, flexible: float) -> str | None:
    if not flexible or flexible - strict < FORMAT_SHARE * flexible:
        return None
    return (
        f"{1 - strict / flexible:.0%} of the right answers lack the marker, so `strict` and `paper` measure format "
        "more than reasoning here. Compare models on `flexible`."
    )


def score_notes(scores: ScoreSheet) -> list[str]:
    """What a reader must know before quoting the table."""
    notes = [
        f"{row.part}: {row.value:,} {_NOT_SCORED[row.measure]}" + ("" if row.n else " None is left to score.")
        for row in scores.rows
        if row.measure in _NOT_SCORED
    ]
    notes += [
        f"{row.part}: {row.value:,} of {row.n:,} {_COUNTED[row.measure]}"
        for row in scores.rows
        if row.measure in _COUNTED and row.value and not row.sizes
    ]
    for part in scores.listed_parts:
        values = {measure: row.value for measure, row in scores.parts[part].items()}
        if cut := values.get("samples_cut_off"):
            notes.append(f"{part}: {cut:,} of {values['n'] * values['samples']:,} sampled {_COUNTED['cut_off']}")
        if warning := format_warning(values.get("strict_accuracy", 0), values.get("flexible_accuracy", 0)):
            notes.append(f"{part}: {warning}")
        named = values.get("answer_named_accuracy")
        if named and (missed := 1 - values["accuracy"] / named) >= FORMAT_SHARE:
            notes.append(
                f"{part}: {missed:.0%} of the outputs that name the answer count as wrong, since they do not end with "
                "it alone. Compare with an untuned model on `answer_named`."
            )
    return notes
