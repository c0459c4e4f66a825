"""`hf-cot data`: building datasets and looking at them. One file for each command."""

import typer

from hf_cot.cli.data.chains import chains
from hf_cot.cli.data.composition import composition
from hf_cot.cli.data.math import math
from hf_cot.cli.data.show import show
from hf_cot.cli.data.twohop import twohop

app = typer.Typer(help="Build a dataset, or look at one.", no_args_is_help=True, rich_markup_mode=None)
for command in (composition, math, twohop, chains, show):
    app.command()(command)
