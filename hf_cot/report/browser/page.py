"""The browser's page, and the files from which it loads only what it shows.

A page that is opened from a disk may load scripts, but may not fetch data. So each file is a script of one call, whose
argument is compressed JSON in base64. Nothing that a model wrote is ever parsed as HTML or run.
"""

import base64
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import partial
from importlib.resources import files
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from hf_cot.core.blocks import Record
from hf_cot.core.cores import shared_out
from hf_cot.core.files import read_json, read_json_lines, write_text
from hf_cot.evaluation.comparisons.pairing import numbers_by_question
from hf_cot.evaluation.comparisons.parts import Asked
from hf_cot.plugins.registry import TASKS
from hf_cot.report.browser.entries import Entries, Entry
from hf_cot.report.html import render
from hf_cot.store.layout import EVAL_SETTINGS, PREDICTIONS
from hf_cot.store.runs import RunRecord, saved_scores

PAGE, FOLDER, _SCRIPT = "browser.html", "browser", "browser.js"
# A file of texts ends with the question that brings it to this many characters.
PART_SIZE = 1_000_000


class Source(NamedTuple):
    """A saved evaluation."""

    label: str
    folder: Path
    """It holds `predictions/` and the scores."""

    run: RunRecord | None = None
    """The run that was asked. Its evaluations do not say in which style, nor whether for a chain."""

    settings: Record | None = None
    """Those of the evaluation, if they have been read already."""


class Written(NamedTuple):
    outputs: int
    missing: list[str]
    """The scored splits whose file of predictions is gone, each with the label of its evaluation."""


def _save(folder: Path, json_text: str) -> str:
    """Name the file by its content, so that a page that is still open never takes a later report's for its own."""
    packed = zlib.compress(json_text.encode(), 4)
    name = hashlib.sha256(packed).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.js").write_bytes(b'receive("' + base64.b64encode(packed) + b'");\n')
    return f"{FOLDER}/{name}.js"


class _Questions(NamedTuple):
    """Those of one split of an evaluation, line by line."""

    task: str
    asked: list[Asked]


class _Arm:
    """One choice in the page's list of runs: an index, which is enough to filter and pair, and the texts in parts."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.outputs = folder, 0
        self.verdicts: dict[str, list[str]] = defaultdict(list)
        self.lines: dict[str, list[int]] = defaultdict(list)
        self.parts: list[Record] = []
        self.texts: list[str] = []
        self.size = 0

    def add(self, split: str, line: int, entry: Entry) -> None:
        self.lines[split].append(line)
        self.verdicts[split].append(entry.verdicts)
        self.outputs += len(entry.verdicts)
        self.texts.append(json.dumps(entry.texts))
        self.size += len(self.texts[-1])
        if self.size >= PART_SIZE:
            self.end_part()

    def end_part(self) -> None:
        if self.texts:
            self.parts.append({"file": _save(self.folder, f"[{','.join(self.texts)}]"), "questions": len(self.texts)})
            self.texts, self.size = [], 0

    def save_index(self, numbers: dict[str, list[int]]) -> str:
        """`numbers` has those of the questions, by split and line."""
        splits = [
            {
                "name": split,
                "numbers": [numbers[split][line] for line in lines],
                "verdicts": self.verdicts[split],
            }
            for split, lines in self.lines.items()
        ]
        return _save(self.folder, json.dumps({"splits": splits, "parts": self.parts}))


def _entries_of(source: Source) -> Entries:
    path, run = source.folder / EVAL_SETTINGS, source.run
    asked = {"reasoning": run.writes, "style": run.settings["chain_style"]} if run else {}
    stored = source.settings or (read_json(path) if path.is_file() else {})
    asked |= {name: value for name, value in stored.items() if value}
    # Asked hop by hop, a direct model also ends with a whole chain.
    return Entries("cot" if "hops_at_once" in asked else asked.get("reasoning"), asked.get("style"))


def _files_of(source: Source) -> Iterator[tuple[str, Path]]:
    """Go by the scores, since the folder may also hold files of the user's. The tests come first."""
    scores = saved_scores(source.folder, source.run.dataset["splits"] if source.run else ())
    for split in sorted(scores.scored_splits, key=lambda split: not split.startswith("test")):
        yield split, source.folder / PREDICTIONS / f"{split}.jsonl"


def _free_label(label: str, taken: Container[str]) -> str:
    label = label.encode(errors="replace").decode()  # half of a character would not survive in the page's address
    return next(free for free in chain([label], (f"{label} ({nth})" for nth in count(2))) if free not in taken)


class _Read(NamedTuple):
    """What is kept of a source once its texts are written."""

    arms: dict[str, _Arm]
    """By what follows the source's label."""
    questions: dict[str, _Questions]
    missing: list[str]


def _write_texts(source: Source, folder: Path, distinct: dict[Asked, Asked]) -> _Read:
    """`distinct` has the questions so far, so that many runs hold one copy."""
    entries, arms = _entries_of(source), {end: _Arm(folder) for end in ("", ": the samples")}
    questions, missing = {}, []
    for split, path in _files_of(source):
        if not path.is_file():
            missing.append(f"{split} of {source.label}")
        elif rows := read_json_lines(path):
            asked = (Asked("", row["question"], row["answer"], row.get("question_id")) for row in rows)
            questions[split] = _Questions(rows[-1]["task"], [distinct.setdefault(each, each) for each in asked])
            for line, row in enumerate(rows):
                for arm, entry in zip(arms.values(), entries.of(row), strict=False):
                    arm.add(split, line, entry)
    for arm in arms.values():
        arm.end_part()
    return _Read({end: arm for end, arm in arms.items() if arm.outputs}, questions, missing)


def _numbers(sources: list[_Read]) -> list[dict[str, list[int]]]:
    """For each source, by split and line. The page pairs questions by these numbers."""
    numbers: list[dict[str, list[int]]] = [{} for _ in sources]
    for split in {split for source in sources for split in source.questions}:
        having = {at: source.questions[split] for at, source in enumerate(sources) if split in source.questions}
        task = TASKS.all().get(having[max(having)].task)
        for at, own in zip(having, numbers_by_question([each.asked for each in having.values()], task), strict=True):
            numbers[at][split] = own
    return numbers


def write_browser(title: str, sources: Sequence[Source], out: Path, processes: int = 1) -> Written:
    """Write the page and its folder into `out`, unless no source has predictions."""
    distinct: dict[Asked, Asked] = {}
    read = shared_out([partial(_write_texts, source, out / FOLDER, distinct) for source in sources], processes)
    indexes: dict[str, str] = {}
    for source, own, numbers in zip(sources, read, _numbers(read), strict=True):
        for end, arm in own.arms.items():
            indexes[_free_label(source.label + end, indexes)] = arm.save_index(numbers)
    if indexes:
        (out / FOLDER / _SCRIPT).write_bytes(files(__package__).joinpath(_SCRIPT).read_bytes())
        values = {"title": title, "indexes": list(indexes.items()), "script": f"{FOLDER}/{_SCRIPT}"}
        write_text(out / PAGE, render("browser/page.html.jinja", **values))
    outputs = sum(arm.outputs for own in read for arm in own.arms.values())
    return Written(outputs, [split for own in read for split in own.missing])
