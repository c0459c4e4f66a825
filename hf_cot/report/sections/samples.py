"""Some of what the models wrote."""

from collections.abc import Iterator

from hf_cot.files import read_json_lines
from hf_cot.report.blocks import Block, Table
from hf_cot.report.study import Record, Study, run_label
from hf_cot.runs import PREDICTIONS, Run, split_names
from hf_cot.tasks.composition import Composition, as_typed

_OF_EACH_KIND = 2


def _some(run: Run, split: str) -> list[Record]:
    chosen: dict[bool, list[Record]] = {True: [], False: []}
    for row in read_json_lines(run.folder / PREDICTIONS / f"{split}.jsonl"):
        chosen[row["correct"]] = [*chosen[row["correct"]], row][:_OF_EACH_KIND]
    return chosen[True] + chosen[False]


def samples(study: Study) -> Iterator[Block]:
    rows = [["run", "split", "verdict", "question", "true answer", "model's answer", "output"]]
    for cell in (cell for cell in study.cells if cell.results):
        run = cell.runs[0]
        on_graph = run.dataset["task"] == Composition.name
        in_symbols = on_graph and run.settings["chain_style"] in ("symbols", "restated")
        for split in split_names(cell.results[0]):
            if split.startswith("test") and (run.folder / PREDICTIONS / f"{split}.jsonl").is_file():
                for row in _some(run, split):
                    verdict = "right" if row["correct"] else "cut off" if row["cut_off"] else "wrong"
                    question = as_typed(row["question"]) if on_graph else row["question"]
                    output = as_typed(row["output"]) if in_symbols else row["output"].strip()
                    texts = question, row["answer"], row["predicted_answer"] or "", output
                    rows.append([run_label(cell, run), split, verdict, *texts])
    if rows[1:]:
        title = f"The first {_OF_EACH_KIND} right and {_OF_EACH_KIND} wrong outputs of each test split"
        yield Table("samples", title, rows, labels=len(rows[0]))
