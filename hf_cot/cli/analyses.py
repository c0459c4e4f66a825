"""`hf-cot ANALYSIS`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from hf_cot import api
from hf_cot.cli.options import Json, TrustRemoteCode, with_flags
from hf_cot.core.printing import print_json, print_table
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.settings import settings_of


def _print(result: Any) -> None:
    """Of earlier checkpoints, only the first table."""
    for record in result.records:
        for table in list(result.analysis.tables(record))[: None if record is result.records[-1] else 1]:
            if isinstance(table, str):
                print(table)
            elif table.rows[1:]:
                print_table(table.title, table.rows, table.labels)
                print(table.note, end="\n" if table.note else "")
    print("\nSaved:", *result.files, sep="\n  ")


def analysis_command(analysis: Analysis) -> Callable[..., None]:
    def command(
        runs: Annotated[list[str], typer.Argument(help="A run, or some of its checkpoints: folders or ID[@REVISION].")],
        *,
        all_checkpoints: Annotated[bool, typer.Option("--all-checkpoints", help="Analyse each of them.")] = False,
        dataset: Annotated[
            str | None, typer.Option(help="Other tests, or part:NAME for a part of its mixture. Default: its own.")
        ] = None,
        out: Annotated[Path | None, typer.Option(help="Default: a folder under RUN/analyses.")] = None,
        trust_remote_code: TrustRemoteCode = False,
        as_json: Json = False,
        **settings: Any,
    ) -> None:
        """A plug-in's analysis of a run."""
        settings |= {"all_checkpoints": all_checkpoints, "trust_remote_code": trust_remote_code}
        result = api.analyze(runs, analysis.name, dataset=dataset, out=out, **settings)
        print_json(result) if as_json else _print(result)

    command.__name__ = analysis.name
    return with_flags(command, settings_of(analysis.Settings), analysis)
