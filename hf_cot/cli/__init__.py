"""The `hf-cot` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

from hf_cot.cli.analyses import blame, bounds, circuit, mask
from hf_cot.cli.app import app
from hf_cot.cli.lens import lens
from hf_cot.cli.output import clean_exit, print_run

__all__ = ["clean_exit", "main", "print_run"]

for command in (lens, circuit, bounds, blame, mask):
    app.command()(command)


def main() -> None:
    with clean_exit():
        app()
