"""The one test of whether two questions are the same.

A task that generates its rows writes each question in one way, so its questions are compared word for word. People
do not, so the questions of their files are compared without spacing, typography and the delimiters of formulas.
Letter case is ignored too where the answers agree:
"Who has 3?" is "who has 3?", but "reverse aB" is not "reverse Ab".
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.mixture import task_of
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Chain, Task
from hf_cot.plugins.task_protocols import HasInnerQuestions

# The column in which a paraphrase names the question that it was made from, as MetaMathQA's rows do.
ORIGINAL = "original_question"
NO_QUESTIONS = np.empty(0, "<u8")

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff")
)
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")  # `translate` is slow, so it gets only these
# What only sets a formula, and what ends a question.
_IDLE_MARKS = re.compile(r"\\?\$|\\[()\[\],;!]|\\(?:left|right|displaystyle)\b|(?<=\\)[dt](?=frac)|[.?](?=\s*$)")
# A space matters only between two digits or two letters: "1 23" is not "12 3".
_IDLE_SPACE = re.compile(r" (?:(?<=[^\W\d] )(?![^\W\d])|(?<=\d )(?!\d)|(?<!\w ))")


@lru_cache(maxsize=1 << 15)  # answers repeat, and so do the questions that were paraphrased
def _spelling(text: str) -> str:
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: run[0].translate(_TYPOGRAPHY), unicodedata.normalize("NFC", text))
    return _IDLE_SPACE.sub("", " ".join(_IDLE_MARKS.sub("", text).split()))


def question_key(question: str) -> str:
    """A text that two questions share if they may be the same. Use it to keep such rows together."""
    return _spelling(question).casefold()


def _hashed(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def _hashes(task: Task, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Of questions with their answers: word for word, by spelling, and without letter case."""
    hashes = bytearray()
    for question, answer in pairs:
        hashes += (exact := _hashed(" ".join(question.split())))
        if task.generated:
            hashes += exact * 2
        else:
            spelling = _spelling(question)
            hashes += _hashed(spelling) + _hashed(f"{spelling.casefold()}\n{_spelling(answer)}")
    return np.frombuffer(hashes, "<u8").reshape(-1, 3)


def question_id(task: Task, row: Chain) -> str:
    """The same in every run, style and dataset. Rows share one if they ask the same, and agree on the answer."""
    task = TASKS.get(task_of(task, row).name)
    style = task.styles[0]
    prompt = task.in_style(style).write(row, "direct", style)[0]  # which may hold more than the `question`
    if task.generated:
        return _hashed(" ".join(prompt.split())).hex()
    return _hashed(f"{question_key(prompt)}\n{_spelling(row.get('clean_answer') or row['answer'])}").hex()


def are_first(task: Task, rows: Iterable[Chain]) -> np.ndarray:
    """For each row, whether no earlier one has its id, or is a paraphrase of the same question."""
    keys = [question_key(row[ORIGINAL]) if row.get(ORIGINAL) else question_id(task, row) for row in rows]
    return np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])


def row_hashes(task: Task, rows: Iterable[Chain]) -> np.ndarray:
    """A few hashes for each row. Two rows ask the same question if they share one."""
    return _hashes(task, ((row["question"], row.get("clean_answer") or row["answer"]) for row in rows))


def table_hashes(task: Task, table: pa.Table, column: str = "question") -> np.ndarray:
    """`row_hashes` of a table. With another column, its text stands for the question wherever it has one."""
    answers = [table[name].cast(pa.string()) for name in ("clean_answer", "answer") if name in table.column_names]
    questions = pc.coalesce(table[column].cast(pa.string()), table["question"].cast(pa.string()))
    batches = pa.table([questions, pc.coalesce(*answers)], ["question", "answer"]).to_batches(1 << 16)
    return _hashes(task, (pair for batch in batches for pair in zip(*batch.to_pydict().values(), strict=True)))


def _with_originals(task: Task, table: pa.Table) -> np.ndarray:
    return np.hstack([table_hashes(task, table, name) for name in ("question", ORIGINAL) if name in table.column_names])


def trained_hashes(task: Task, train: pa.Table) -> np.ndarray:
    """Of every question that these rows teach: their own, those they paraphrase, and those inside their chains."""
    inner = task.inner_questions(train) if isinstance(task, HasInnerQuestions) else ()
    return np.union1d(_with_originals(task, train), _hashes(task, ((question, "") for question in inner)))


def all_of(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """The hashes of several sets of questions, sorted, and each once."""
    return np.unique(np.concatenate([NO_QUESTIONS, *hashes]))


def is_among(task: Task, table: pa.Table, hashes: np.ndarray) -> np.ndarray:
    """For each row, whether its question, or the one that it paraphrases, has one of the hashes."""
    return np.asarray(np.isin(_with_originals(task, table), hashes).any(axis=1))


def is_trained(task: Task, train: pa.Table, test: pa.Table) -> np.ndarray:
    """For each row of `test`, whether a row of `train` asks its question."""
    return is_among(task, test, _with_originals(task, train))


def first_of_each(hashes: np.ndarray) -> np.ndarray:
    """For each row, the number of the first row that asks its question."""
    first: dict[int, int] = {}
    numbers = []
    for number, own in enumerate(hashes.tolist()):
        numbers.append(min(first.get(each, number) for each in own))
        first |= dict.fromkeys(own, numbers[-1])
    return np.array(numbers, dtype=int)
