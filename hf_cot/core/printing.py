"""Results on stdout."""

import json
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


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
