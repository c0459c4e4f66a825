"""`hf-cot compare`."""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot import api
from hf_cot.cli.options import Json
from hf_cot.core.errors import require
from hf_cot.core.files import write_json_lines
from hf_cot.core.printing import print_json, print_table

_SIDE = "A run, an evaluation, a file of outputs, a folder of seeds, or a pattern in quotes such as 'runs/cot-*'."


def _side(name: str, seeds: int) -> str:
    return f"{name} ({seeds} seeds)" if seeds > 1 else f"{name} (one seed)"


def compare(
    first: Annotated[str, typer.Argument(help=_SIDE)],
    second: Annotated[str, typer.Argument(help="The same, for the other arm.")],
    questions: Annotated[
        Path | None, typer.Option(help="A new JSON-lines file, for how each arm did on each question.")
    ] = None,
    output_column: Annotated[str | None, typer.Option(help="In a file, what the model wrote. Default: output.")] = None,
    answer_column: Annotated[str | None, typer.Option(help="In a file, the gold answer. Default: answer.")] = None,
    prompt_column: Annotated[str | None, typer.Option(help="In a file, the prompt. Default: a usual name.")] = None,
    as_json: Json = False,
) -> None:
    """Say whether two arms differ: the second minus the first, with an interval and a p over questions and seeds."""
    from hf_cot.evaluation.comparisons.tables import difference_table, solved_table

    questions = questions and questions.expanduser()
    require(not (questions and questions.exists()), f"{questions} is there already. Name a new file.")
    found = api.compare(
        first, second, output_column=output_column, answer_column=answer_column, prompt_column=prompt_column
    )
    if questions:
        write_json_lines(questions, found.by_question)
    if as_json:
        print_json(found.record())
        return
    one, other = (_side(arm.name, len(arm.seeds)) for arm in found.arms)
    paired = "\nThe seeds are paired, as each pair was made from one run." if found.seeds_are_paired else ""
    print_table(f"First: {one}\nSecond: {other}{paired}", difference_table(found.listed), labels=2)
    if more := len(found.differences) - len(found.listed):
        print(f"--json has {more:,} more, by size and by kind of fault.")
    if found.sampled:
        print_table("Questions that some sample solves", solved_table(found.sampled))
