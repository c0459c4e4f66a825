"""Several sampled outputs for each question: their pass@k, and majority voting."""

from collections.abc import Iterator
from statistics import fmean

from tqdm import tqdm

from hf_cot.data.chains import ChainDataset
from hf_cot.data.mixture import task_of
from hf_cot.data.shortcuts import chains_and_facts
from hf_cot.evaluation.evaluator import Attempt, Evaluation, Evaluator, Row
from hf_cot.evaluation.measures import accuracy
from hf_cot.evaluation.questions import Question
from hf_cot.evaluation.scores import reported_ks
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.evaluation.votes import majority, pass_at
from hf_cot.generation.generator import Generator
from hf_cot.plugins.task_protocols import judges_steps
from hf_cot.store.scores import Score, ScoreSheet

# Outputs are generated about so many at a time, or a batch if that is more.
_AT_ONCE = 4096


def _guessing_rates(data: ChainDataset, rows: list[Row]) -> list[float]:
    """For each row, the chance of a guess among the distinct answers of training. Facts have answers of their own."""
    pools = [set(part["answer"].unique().to_pylist()) for part in chains_and_facts(data.splits["train"])]
    of_rows = (pools[data.task.is_fact(row)] for row in rows)
    return [(row["answer"] in pool) / len(pool) for row, pool in zip(rows, of_rows, strict=True)]


def _pass_rates(name: str, right: list[int], samples: int) -> list[Score]:
    return [accuracy([pass_at(k, count, samples) for count in right], f"{name}_{k}") for k in reported_ks(samples)]


def _scores(evaluator: Evaluator, split: str, drawn: list[list[Row]]) -> list[Score]:
    """Of the samples of a split's first questions, or of all."""
    count, n = len(drawn[0]), len(drawn)
    rows = [question.row for question in evaluator.splits[split][:n]]
    scores = _pass_rates("pass_at", [sum(sample["correct"] for sample in each) for each in drawn], count)
    if "chain" in drawn[0][0]:
        scores += _pass_rates("chain_pass_at", [sum(sample["chain"] for sample in each) for each in drawn], count)
    rates = _guessing_rates(evaluator.data.part_for(rows[0]), rows)
    scores += [
        Score(f"chance_pass_at_{k}", fmean(1 - (1 - rate) ** k for rate in rates), n) for k in reported_ks(count)
    ]
    winners = (majority(evaluator.task, row, each) for row, each in zip(rows, drawn, strict=True))
    scores.append(accuracy([bool(winner and winner["correct"]) for winner in winners], "majority_accuracy"))
    cut_off = sum(sample["cut_off"] for each in drawn for sample in each)
    scores += [Score("samples", count, n), Score("samples_cut_off", cut_off, n)]
    return [score._replace(split=split) for score in scores]


def _check_keys(greedy: Evaluation, evaluator: Evaluator) -> None:
    """Before any sampling, refuse splits such as `test` and `test_majority`, whose scores would share a key."""
    rows = list(greedy.scores.rows)
    for split, questions in evaluator.splits.items():
        rows += _scores(evaluator, split, [[_sample(evaluator, questions[0].row, greedy.predictions[split][0])]])
    ScoreSheet(rows).keyed()


def _sample(evaluator: Evaluator, row: Row, prediction: Row) -> Row:
    reply = prediction["reply" if "reply" in prediction else "output"]
    answer = prediction["predicted_answer"] and evaluator.task.read_chain(reply, row, evaluator.style).answer
    chain = evaluator.measures.has_whole_chain(prediction)
    kept = {key: prediction[key] for key in ("output", "correct", "cut_off")}
    kept |= {"steps": prediction["predicted_steps"]} if judges_steps(task_of(evaluator.task, row)) else {}
    kept |= {"faults": prediction["faults"]} if "faults" in prediction else {}
    return kept | {"answer": answer} | ({} if chain is None else {"chain": chain})


def sampled_attempts(
    evaluator: Evaluator,
    generator: Generator,
    questions: list[Question],
    count: int,
    temperature: float,
    seed: int,
    share_work: bool = True,
    progress: bool = False,
) -> Iterator[list[Attempt]]:
    """For each question in turn, `count` attempts. Each depends on the seed, its question and its number alone."""
    size = max(1, max(_AT_ONCE, generator.batch_size) // count)
    for start in range(0, len(questions), size):
        asked = [(question, nth) for question in questions[start : start + size] for nth in range(count)]
        seeds = [f"{seed} {nth} {question.prompt}" for question, nth in asked] if temperature else None
        repeated = [question for question, _ in asked]
        attempts = evaluator.attempt(generator, repeated, share_work, temperature, seeds, progress)
        yield from (attempts[first : first + count] for first in range(0, len(attempts), count))


def with_samples(
    greedy: Evaluation, evaluator: Evaluator, generator: Generator, settings: EvaluationSettings, progress: bool
) -> Evaluation:
    """Adds to the scores and to each prediction."""
    count, temperature, seed = (settings.record()[name] for name in ("samples", "temperature", "seed"))
    _check_keys(greedy, evaluator)
    scores, predictions = list(greedy.scores.rows), {}
    total = sum(map(len, evaluator.splits.values()))
    with tqdm(total=total, desc="Sampling", unit="question", disable=not progress, delay=2, mininterval=2) as bar:
        for split, questions in evaluator.splits.items():
            drawn: list[list[Row]] = []
            attempts = sampled_attempts(evaluator, generator, questions, count, temperature, seed)
            for question, own in zip(questions, attempts, strict=True):
                drawn.append([_sample(evaluator, question.row, each.prediction) for each in own])
                bar.update()
            scores += _scores(evaluator, split, drawn)
            predictions[split] = [
                row | {"samples": each} for row, each in zip(greedy.predictions[split], drawn, strict=True)
            ]
    return Evaluation(ScoreSheet(scores), predictions, greedy.source)
