"""`hf-cot push`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hf_cot.cli.options import Json
from hf_cot.core.printing import print_json, print_table


def push(
    folder: Annotated[Path, typer.Argument(help="A dataset folder or a run folder.")],
    repo_id: Annotated[str, typer.Argument(help="OWNER/NAME, or OWNER/NAME:VARIANT for one of a repo's datasets.")],
    public: Annotated[bool, typer.Option("--public", help="Create the repo public, or push to a public one.")] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Refuse a public repo even for a run on public rows.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files, and send nothing.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace other rows, or another run.")] = False,
    as_json: Json = False,
) -> None:
    """Send a dataset, or a run with its checkpoints, to the Hub. A new repo is private, unless you add --public."""
    from hf_cot.hub.push import push_folder
    from hf_cot.hub.repo import asked_privacy, visibility_note

    privacy = asked_privacy(private, public)
    pushed = push_folder(folder.expanduser(), repo_id, partial(typer.echo, err=True), privacy, overwrite, dry_run)
    if as_json:
        print_json(pushed)
    elif dry_run:
        rows = [(at, name, f"{size:,}") for at, files in pushed["revisions"].items() for name, size in files.items()]
        print_table(f"Would go to {repo_id}", [("revision", "file", "bytes"), *rows], labels=2)
    else:
        print(f"Pushed to {pushed['url']} ({', '.join(pushed['revisions'])})")
        print(visibility_note(pushed["private"]))
