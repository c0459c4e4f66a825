"""`hf-cot data TASK`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from hf_cot import api
from hf_cot.cli.options import Json, Overwrite, with_flags
from hf_cot.core.printing import print_json, print_table
from hf_cot.plugins.builds import build_settings, teachers_of
from hf_cot.plugins.task import Task


def print_dataset(data: Any, out: Path, as_json: bool) -> None:
    from hf_cot.data.folder import describe
    from hf_cot.data.noise import carried_note, changed_steps_note
    from hf_cot.data.shortcuts import shortcut_scores
    from hf_cot.data.teachers import teacher_facts
    from hf_cot.evaluation.scores import shortcut_table

    shortcuts = shortcut_scores(data, every_size=as_json)
    if as_json:
        left_out = {"left_out": [row._asdict() for row in data.left_out]} if data.left_out else {}
        print_json(describe(data) | left_out | {"shortcuts": shortcuts})
        return
    print_table(f"Wrote {out}", [("split", "rows"), *((split, f"{size:,}") for split, size in data.sizes.items())])
    if counts := [(key.replace("_", " "), f"{count:,}") for key, count in data.counts.items()]:
        print_table("Counts", [("of", "number"), *counts])
    if shortcuts:
        print_table("What shortcuts score", shortcut_table(shortcuts))
    for record in (teachers := teachers_of(data.build)):
        print_table("Labelling", teacher_facts(record), labels=2)
    if data.noise and not teachers:
        print(f"Noise changed {data.noise['rows']:,} training rows.\n{changed_steps_note(data.noise)}")
        if "carried" in data.noise:
            print(carried_note(data.noise))


def build_command(name: str, task: Task) -> Callable[..., None]:
    def command(
        out: Annotated[Path, typer.Option(help="The dataset folder to write.")],
        *,
        overwrite: Overwrite = False,
        as_json: Json = False,
        **settings: Any,
    ) -> None:
        """The dataset of a plug-in's task."""
        print_dataset(api.build_chains(name, out.expanduser(), overwrite, settings), out, as_json)

    command.__name__ = name
    return with_flags(command, build_settings(task), task)
