"""python docs/result_intervals.py

The intervals in the table of results, for studies whose predictions are not kept. Each figure is quoted from the page
that its row links to. A test fails if a page lacks its figure, or the table its interval.
"""

from statistics import fmean, stdev
from typing import NamedTuple

from hf_cot.evaluation.comparisons.estimator import Moments, estimate, reported_moments

SEEDS = 3
# A step or a layer is read from a whole test, so only seeds make it vary.
_COUNTLESS = 10**12


class Claim(NamedTuple):
    words: str
    first: str
    second: str
    """Each is `mean ± deviation`, a value for each seed, `right of questions`, or a mean alone."""

    questions: int | tuple[int, int] = _COUNTLESS
    seeds: tuple[int, int] = (SEEDS, SEEDS)
    counted: tuple[int, int] | None = None
    """For a step or a layer: the last that there is, and the distance between those that were looked at."""


# A count of questions that no page gives is that of the recipe's dataset.
_SMALL_OOD, _ONE = 229, (1, 1)
# By the question of their row.
CLAIMS = {
    "Does direct training generalize late on ID, and never on OOD?": [
        Claim("CoT over direct on OOD", "0.010 ± 0.003", "1.000 ± 0.000", _SMALL_OOD)
    ],
    "Do fewer training questions for each fact reach OOD sooner?": [
        Claim("steps at λ 12.6 over 3.6", "450, 450, 400", "550, 600, 600", counted=(1000, 50)),
        Claim("at 7.2 over 3.6", "450, 450, 400", "500, 500, 500", counted=(1000, 50)),
    ],
    "Do deeper models take fewer steps?": [
        Claim("steps, with three λ in place of seeds", "450, 500, 550", "700, 700, 750", counted=(800, 50))
    ],
    "Does the bridge resolve at a lower layer with CoT?": [
        Claim("layers, CoT over direct", "4, 4, 4", "6, 7, 7", counted=(8, 1))
    ],
    "Does it resolve later on OOD than on ID?": [
        Claim("layers with CoT", "6, 7, 7", "7, 7, 7", counted=(8, 1)),
        Claim("without", "4, 4, 4", "7, 7, 7", counted=(8, 1)),
    ],
    "Does noise in the answer do the least harm?": [
        Claim("over noise in the step, with two seeds", "0.026 ± 0.012", "0.264 ± 0.009", _SMALL_OOD, (2, 2))
    ],
    "Does a model trained on two hops answer three?": [Claim("in parts over whole, on OOD", "0.000", "1.000", 515)],
    "Does CoT tuning teach real compositions?": [Claim("after over before", "0 of 26", "21 of 26", 26, _ONE)],
    "Does CoT carry over to held-out relations?": [Claim("CoT over direct", "0.005 ± 0.000", "0.341 ± 0.149", 1180)],
    "Can another way of writing the chain close that gap?": [
        Claim("over plain chains", "0.039 ± 0.023", "0.994 ± 0.010", 1180),
        Claim("over no offsets", "0.089 ± 0.077", "0.994 ± 0.010", 1180),
    ],
    "Can long questions be asked hop by hop?": [
        Claim("over one pass with CoT", "0.000", "1.000", 225),
        Claim("without", "0.052", "1.000", 225),
    ],
    "Do other kinds of position give one more hop?": [
        Claim("the best over plain positions", "0.000 ± 0.000", "0.243 ± 0.132", 200)
    ],
    "Do coupled positions give more hops?": [
        Claim("over that best, at 4 hops", "0.243 ± 0.132", "1.000 ± 0.000", (200, 460))
    ],
    "Does addition carry over to more digits?": [
        Claim("over direct", "0.002 ± 0.003", "1.000 ± 0.000", 200),
        Claim("over plain positions", "0.000 ± 0.000", "1.000 ± 0.000", 200),
    ],
    "Does a model track a state?": [
        Claim("CoT over direct on parity", "0.500 ± 0.000", "1.000 ± 0.000", 200),
        Claim("on S5", "0.005 ± 0.009", "1.000 ± 0.000", 200),
    ],
    "Can direct training ever reach OOD?": [
        Claim("over the best shortcut", "0.695", "0.949 ± 0.036", 950, (1, SEEDS)),
        Claim("over composition", "0.051 ± 0.009", "0.949 ± 0.036", (383, 950)),
    ],
    "Do published chains train from scratch?": [Claim("CoT over direct", "0.000 ± 0.000", "0.760 ± 0.226", 100)],
    "Does CoT help a small pretrained model to add?": [Claim("CoT over direct", "0.547 ± 0.012", "0.890 ± 0.106", 100)],
    "Does CoT help one on a graph in words?": [Claim("CoT over direct", "0.04, 0.07, 0.09", "0.59, 0.46, 0.85", 46)],
    "Does it help on a real knowledge graph?": [Claim("CoT over direct", "0.234", "0.916", 415, _ONE)],
    "Does OOD survive when the chain is no longer written?": [
        Claim("over direct, soft latents", "0.023 ± 0.009", "1.000 ± 0.000", _SMALL_OOD),
        Claim("Coconut", "0.023 ± 0.009", "0.150 ± 0.007", _SMALL_OOD),
        Claim("internalized", "0.023 ± 0.009", "0.017 ± 0.008", _SMALL_OOD),
    ],
    "Can answers alone give OOD?": [Claim("over a pause", "0.029 ± 0.018", "0.993 ± 0.007", _SMALL_OOD)],
    "Does a loop for each hop give it?": [Claim("over two loops always", "0.253 ± 0.099", "0.969 ± 0.027", _SMALL_OOD)],
    "Can training survive wrong steps?": [
        Claim("`robust` over `sft`, on the demo's graph", "0.087 ± 0.029", "0.977 ± 0.022", 188),
        Claim("on the paper's, with one seed", "0.772", "0.990", 2002, _ONE),
    ],
    "Does the chain cause the answer?": [Claim("true over random steps", "0.022 ± 0.005", "1.000 ± 0.000", 300)],
    # The page gives no count. The default settings leave about a fifth of 1,000 rows to score.
    "Can a probe find a bridge that the lens cannot?": [Claim("probe over lens", "0.02", "0.94", 100)],
}


def _moments(figure: str, questions: int, seeds: int, counted: tuple[int, int] | None) -> Moments:
    if " ± " in figure:
        mean, deviation = map(float, figure.split(" ± "))
    elif ", " in figure:
        values = list(map(float, figure.split(", ")))
        mean, deviation = fmean(values), stdev(values)
    else:  # the deviation is not on record, so it is taken as the largest that such a mean allows
        right, _, among = figure.partition(" of ")
        mean = float(right) / float(among or 1)
        deviation = min(mean, 1 - mean) * seeds**0.5
    last, distance = counted or (1, 0)
    # Seeds that agree to the nearest step or layer may still differ by what rounding hides.
    return reported_moments(mean / last, max(deviation, distance / 12**0.5) / last, seeds, questions)


def _text(claim: Claim) -> str:
    questions = claim.questions if isinstance(claim.questions, tuple) else (claim.questions,) * 2
    first, second = map(_moments, (claim.first, claim.second), questions, claim.seeds, [claim.counted] * 2)
    found, (last, distance) = estimate(first, second), claim.counted or (1, 0)
    digits = {0: 2, 1: 1}.get(distance, 0)
    difference, low, high = (f"{last * number:.{digits}f}" for number in (found.difference, found.low, found.high))
    return f"{claim.words}: {difference} ({low} to {high})".replace(" -", " −").replace("(-", "(−")


def cells() -> dict[str, str]:
    return {question: "; ".join(map(_text, claims)) for question, claims in CLAIMS.items()}


if __name__ == "__main__":
    for question, cell in cells().items():
        print(f"{question} | {cell}")
