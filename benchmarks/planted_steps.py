"""python -m benchmarks.planted_steps RUN [RUN ...] [--rows 100] [--split test_id] [--out FOLDER]

Whether `importance` finds one wrong step that is planted in each of a run's test chains. After that step, the chain
either goes on from it as the model would, or goes back to the true steps. The control has no wrong step, and asks the
same of the step that would have been chosen.
"""

import argparse
import tempfile
from pathlib import Path
from random import Random
from typing import Any

import hf_cot
from hf_cot.analysis.shared.inputs import tested_rows
from hf_cot.core.blocks import Record
from hf_cot.core.files import write_json_lines
from hf_cot.core.printing import print_table
from hf_cot.generation.generator import Prompt
from hf_cot.generation.local import LocalGenerator
from hf_cot.tasks.shared.completions import cut_completion

BATCH = 512
RULES = ("lowest, alone", "largest in size, alone", "a clear fall", "another step has a clear fall")


def planted(run: Any, rows: list[Record]) -> tuple[list[int], dict[str, list[str]]]:
    """The place in each chain, and by kind the traces. Both the place and the wrong value are drawn evenly."""
    task, style, rng = run.chains.task, run.settings["chain_style"], Random(0)
    values = task.step_values(run.chains.splits["train"])
    places, wrong_chains, starts, prompts = [], [], [], []
    for row in rows:
        places.append(at := rng.randrange(len(steps := list(row["steps"]))))
        steps[at] = rng.choice([value for value in values if value != steps[at]])
        parts = cut_completion(task, row | {"steps": steps}, "cot", style)
        wrong_chains.append("".join(parts))
        starts.append("".join(parts[: 2 * at + 2]))
        ids = run.tokenizer.encode(task.write(row, "cot", style)[0] + starts[-1])
        prompts.append(Prompt(ids, "", task.max_new_tokens(row), task.has_answered))
    rests = LocalGenerator(run.model, run.tokenizer, style, BATCH).generate(prompts)
    return places, {
        "goes on from it": [f"{start} {rest.text}" for start, rest in zip(starts, rests, strict=True)],
        "goes back to the truth": wrong_chains,
        "control": [task.write(row, "cot", style)[1] for row in rows],
    }


def verdicts(steps: list[Record], at: int) -> list[bool]:
    """One for each of the `RULES`. A tie counts against the step."""
    own, others = steps[at], steps[:at] + steps[at + 1 :]
    return [
        all(own["importance"] < other["importance"] for other in others),
        all(abs(own["importance"]) > abs(other["importance"]) for other in others),
        own["high"] < 0,
        any(other["high"] < 0 for other in others),
    ]


def measure(name: str, split: str, count: int, folder: Path) -> list[list[str]]:
    run: Any = hf_cot.load_run(name)
    rows = tested_rows(run.chains, [split], count)[split]
    places, kinds = planted(run, rows)
    # A group has no such chains. In a graph, the path from a wrong step may meet the true one again.
    answer_after, table = run.chains.task.answer_after(run.chains.splits["train"]), []
    read = (run.chains.task.read(text, run.settings["chain_style"]) for text in kinds["goes back to the truth"])
    harms = [
        answer_after(row, own.steps[: at + 1]) != row["answer"] for row, own, at in zip(rows, read, places, strict=True)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for kind, texts in kinds.items():
        file = folder / f"{kind.replace(' ', '-')}.jsonl"
        pairs = zip(rows, texts, strict=True)
        write_json_lines(
            file, ({"question": row["question"], "output": text, "answer": row["answer"]} for row, text in pairs)
        )
        traces = hf_cot.analyze(run, "importance", traces=file, batch_size=BATCH, out=file.with_suffix(""))["traces"]
        found = [verdicts(trace["steps"], at) for trace, at in zip(traces, places, strict=True)]
        of_harmful = [own[0] for own, is_harmful in zip(found, harms, strict=True) if is_harmful]
        counts = (str(sum(column)) for column in zip(*found, strict=True))
        table.append([run.folder.name, kind, str(len(rows)), *counts, f"{sum(of_harmful)} of {len(of_harmful)}"])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", help="Runs from scratch, of a task that can say where a step leads.")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--split", default="test_id")
    parser.add_argument("--out", type=Path, help="Keep the traces and the results in this folder.")
    args = parser.parse_args()
    rows = [["run", "the chain", "chains", *RULES, "lowest, where it leads to another answer"]]
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(args.runs):
            rows += measure(name, args.split, args.rows, Path(args.out or folder, str(number)))
    print_table("The planted step", rows, labels=2)


if __name__ == "__main__":
    main()
