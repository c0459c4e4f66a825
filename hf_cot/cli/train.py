"""`hf-cot train`."""

import typer

from hf_cot import api
from hf_cot.cli import print_run
from hf_cot.training.usage import answer_help


def train(context: typer.Context) -> None:
    """Train or resume one run, with the flags of recipes/sft_cot.py."""
    answer_help(context.args)

    from hf_cot.training.flags import given_settings

    flags = given_settings(context.args)
    print_run(api.train(**flags).record, flags.get("json", False))
