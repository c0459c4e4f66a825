"""Each training question is put to the teacher, and its outputs take the place of the row."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import pyarrow as pa

from hf_cot.core.notices import is_first_rank, progress_bar
from hf_cot.core.traces import THINKING_STEPS
from hf_cot.data.chains import ChainDataset, before_noise, row_batches, table_of
from hf_cot.data.importer import THINKING_FIELD
from hf_cot.data.mixture import PART
from hf_cot.data.sameness import question_id
from hf_cot.evaluation.evaluator import Attempt
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.questions import Question
from hf_cot.evaluation.sampling import sampled_attempts
from hf_cot.evaluation.saved_runs import open_evaluator
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.labelling.rows import REASONS, Row, RowMaker
from hf_cot.labelling.settings import LabelSettings
from hf_cot.labelling.teacher import Teacher

_AS_IN_EVALUATION = ("batch_size", "server", "server_model", "max_new_tokens", "style", "trust_remote_code")


def true_rows(data: ChainDataset) -> pa.Table:
    """The first training row of each question, as it was before any noise or any other teacher."""

    def firsts() -> Iterator[Row]:
        seen = set()
        for row in (before_noise(row) for rows in row_batches(train) for row in rows):
            if (key := (row.get(PART), question_id(data.task, row), row["answer"])) not in seen:
                seen.add(key)
                yield row | {"clean_steps": None, "clean_answer": None}

    train = data.splits["train"]
    return table_of(firsts(), train.schema)


class Labeller:
    def __init__(self, teacher: Teacher, settings: LabelSettings) -> None:
        given = {name: getattr(settings, name) for name in _AS_IN_EVALUATION}
        options = EvaluationSettings(reasoning="cot", max_samples=1, **given)  # no test question is asked
        self.evaluator, self.generator = open_evaluator(teacher.saved, teacher.asked, options)
        self.task, self.settings = teacher.source.task, settings
        self.maker = RowMaker(teacher.source, self.evaluator, settings.keep == "all")
        self.counts: Counter[str] = Counter()
        self.stretch = 1.0
        """The largest of the rows that are kept."""
        self.right_answers: list[float] = []
        self.right_chains: list[float] = []
        """For each question, the share of its outputs that are right. The second has those whose steps are judged."""

    def _outcome(self, question: Question, attempts: list[Attempt]) -> list[Row]:
        """The rows that one question's outputs give. Repeats stay, or a rare slip would weigh as the usual chain."""
        self.right_answers.append(fmean(each.prediction["correct"] for each in attempts))
        chains = [self.evaluator.measures.has_whole_chain(each.prediction) for each in attempts]
        self.right_chains += [] if None in chains else [fmean(map(bool, chains))]
        made = [self.maker.row(question, each) for each in attempts]
        rows = [row for row in made if not isinstance(row, str)]
        self.stretch = max([self.stretch, *(self.maker.stretch(row, question.row) for row in rows)])
        self.counts.update(reason for reason in made if isinstance(reason, str))
        self.counts.update(
            questions_kept=int(bool(rows)),
            kept=len(rows),
            distinct=len({(*row["steps"], row["answer"]) for row in rows}),
            kept_wrong=sum(row["clean_answer"] is not None for row in rows),
        )
        return rows

    def _rows(self, train: pa.Table) -> Iterator[Row]:
        """In the order of their questions. A fact has no chain to write, and stays as it is."""
        sampling = self.settings.samples, self.settings.sampling_temperature, self.settings.seed
        how = {"share_work": False, "progress": is_first_rank()}  # a large teacher may take hours for a few thousand
        with progress_bar("Labelling", len(train), "question") as bar:
            for rows in row_batches(train):
                asked = [row for row in rows if not self.task.is_fact(row)]
                questions = self.evaluator.questions(asked, "cot") if asked else []
                drawn = sampled_attempts(self.evaluator, self.generator, questions, *sampling, **how)
                outcomes = map(self._outcome, questions, drawn)
                for row in rows:
                    yield from [row] if self.task.is_fact(row) else next(outcomes)
                    bar.update()

    def labelled(self, train: pa.Table) -> pa.Table:
        """The source's rows and the teacher's may each have thinking, whether or not the other has."""
        has_column = THINKING_STEPS in train.column_names
        table = table_of(self._rows(train), train.schema if has_column else train.schema.append(THINKING_FIELD))
        is_needed = has_column or table[THINKING_STEPS].null_count < len(table)
        return table if is_needed else table.drop_columns(THINKING_STEPS)

    def results(self) -> dict[str, Any]:
        """How the teacher did. An accuracy is over all its outputs, and its interval is over the questions."""
        answers, chains = self.right_answers, self.right_chains
        return {
            "questions": len(answers),
            "outputs": len(answers) * self.settings.samples,
            "accuracy": share(sum(answers), len(answers)),
            "chain_accuracy": share(sum(chains), len(chains)),
            "dropped": {reason: self.counts[reason] for reason in REASONS},
            **{name: self.counts[name] for name in ("kept", "kept_wrong", "distinct", "questions_kept")},
        }
