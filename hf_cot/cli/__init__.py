"""The `hf-cot` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

from hf_cot.cli.output import print_run
from hf_cot.core.exits import clean_exit

__all__ = ["clean_exit", "main", "print_run"]


def main() -> None:
    from hf_cot.cli.app import make_app

    with clean_exit():
        make_app()()
