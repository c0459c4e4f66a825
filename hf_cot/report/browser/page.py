"""The browser's page, and the files from which it loads only what it shows.

A page that is opened from a disk may load scripts, but may not fetch data. So each file is a script of one call, whose
argument is compressed JSON in base64. Nothing that a model wrote is ever parsed as HTML or run.
"""

import base64
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from importlib.resources import files
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from hf_cot.core.blocks import Record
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


class _Questions:
    """Those of one split, in each evaluation that has it. The page pairs them by their numbers."""

    def __init__(self) -> None:
        self.task = ""
        self.asked: dict[int, list[Asked]] = defaultdict(list)
        self.distinct: dict[Asked, Asked] = {}

    def add(self, source: int, row: Record) -> None:
        asked, self.task = Asked("", row["question"], row["answer"], row.get("question_id")), row["task"]
        self.asked[source].append(self.distinct.setdefault(asked, asked))  # many runs then hold one copy

    def numbers(self) -> dict[int, list[int]]:
        found = numbers_by_question(list(self.asked.values()), TASKS.all().get(self.task))
        return dict(zip(self.asked, found, strict=True))


class _Arm:
    """One choice in the page's list of runs: an index, which is enough to filter and pair, and the texts in parts."""

    def __init__(self, folder: Path, source: int) -> None:
        self.folder, self.source, self.outputs = folder, source, 0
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

    def save_index(self, numbers: dict[str, dict[int, list[int]]]) -> str:
        """`numbers` has those of the questions, by split, source and line."""
        splits = [
            {
                "name": split,
                "numbers": [numbers[split][self.source][line] for line in lines],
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


def write_browser(title: str, sources: Iterable[Source], out: Path) -> Written:
    """Write the page and its folder into `out`, unless no source has predictions."""
    by_label: dict[str, _Arm] = {}
    questions, missing = defaultdict[str, _Questions](_Questions), []
    for at, source in enumerate(sources):
        entries, arms = _entries_of(source), {end: _Arm(out / FOLDER, at) for end in ("", ": the samples")}
        for split, path in _files_of(source):
            if not path.is_file():
                missing.append(f"{split} of {source.label}")
                continue
            for line, row in enumerate(read_json_lines(path)):
                questions[split].add(at, row)
                for arm, entry in zip(arms.values(), entries.of(row), strict=False):
                    arm.add(split, line, entry)
        for end, arm in arms.items():
            if arm.outputs:
                arm.end_part()
                by_label[_free_label(source.label + end, by_label)] = arm
    numbers = {split: asked.numbers() for split, asked in questions.items()}
    if indexes := [(label, arm.save_index(numbers)) for label, arm in by_label.items()]:
        (out / FOLDER / _SCRIPT).write_bytes(files(__package__).joinpath(_SCRIPT).read_bytes())
        values = {"title": title, "indexes": indexes, "script": f"{FOLDER}/{_SCRIPT}"}
        write_text(out / PAGE, render("browser/page.html.jinja", **values))
    return Written(sum(arm.outputs for arm in by_label.values()), missing)
