"""Results on stdout, errors on stderr."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_cot.errors import HfCotError, first_line
from hf_cot.notices import is_first_rank
from hf_cot.report.tables import score_notes, score_table
from hf_cot.runs import Run


@contextmanager
def clean_exit() -> Iterator[None]:
    """End the program with one line, and no traceback, on a mistake that the user can mend."""
    try:
        yield
    except HfCotError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if not error.errno:
            raise
        print(f"Error: {error.filename or 'A file'}: {error.strerror}. Check the path and the disk.", file=sys.stderr)
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        print(
            f"Error: Memory ran out ({first_line(error):.200}). Lower the batch size, or the model's.", file=sys.stderr
        )
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(title: str, rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """The first row is the header, and the first `labels` columns are names. Nothing is read as markup or cut."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(rows[0]):
        table.add_column(Text(name), justify="left" if index < labels else "right")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    print(f"\n{title}")
    Console(width=10_000).print(table)


def print_scores(title: str, metrics: dict[str, Any]) -> None:
    print_table(title, score_table(metrics))
    for note in score_notes(metrics):
        print(note)


def print_run(run: Run, as_json: bool = False) -> None:
    """A finished run's scores. Under a launcher, only the first process prints."""
    if not is_first_rank():
        return
    if as_json:
        print_json(run.eval_results())
    else:
        steps = run.train_results()["train_steps"]
        print_scores(f"{run.folder}: {run.settings['reasoning']}, {steps:,} steps", run.eval_results())
