"""Some of what the models wrote."""

from collections.abc import Iterator

from hf_cot.core.blocks import Block, Table
from hf_cot.core.files import read_json_lines
from hf_cot.plugins.registry import TASKS
from hf_cot.store.runs import PREDICTIONS, RunRecord
from hf_cot.store.study import Record, Study, run_label

_OF_EACH_KIND = 2


def _some(run: RunRecord, split: str) -> list[Record]:
    chosen: dict[bool, list[Record]] = {True: [], False: []}
    for row in read_json_lines(run.folder / PREDICTIONS / f"{split}.jsonl"):
        chosen[row["correct"]] = [*chosen[row["correct"]], row][:_OF_EACH_KIND]
    return chosen[True] + chosen[False]


def samples(study: Study) -> Iterator[Block]:
    rows = [["run", "split", "verdict", "question", "true answer", "model's answer", "output"]]
    for cell in (cell for cell in study.cells if cell.results):
        run = cell.runs[0]
        task = TASKS.all().get(run.dataset["task"])
        task = task and task.in_style(run.settings["chain_style"])
        for split in cell.results[0].scored_splits:
            if split.startswith("test") and (run.folder / PREDICTIONS / f"{split}.jsonl").is_file():
                for row in _some(run, split):
                    verdict = "right" if row["correct"] else "cut off" if row["cut_off"] else "wrong"
                    question = task.shown(row["question"], None) if task else row["question"]
                    output = task.shown(row["output"], run.settings["chain_style"]) if task else row["output"].strip()
                    texts = question, row["answer"], row["predicted_answer"] or "", output
                    rows.append([run_label(cell, run), split, verdict, *texts])
    if rows[1:]:
        title = f"The first {_OF_EACH_KIND} right and {_OF_EACH_KIND} wrong outputs of each test split"
        yield Table("samples", title, rows, labels=len(rows[0]))
