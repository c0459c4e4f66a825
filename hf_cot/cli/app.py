"""The commands that train and evaluate."""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot.cli import data
from hf_cot.cli.evaluate import evaluate
from hf_cot.cli.merge import merge
from hf_cot.cli.options import Json, Overwrite
from hf_cot.cli.output import print_json, print_run
from hf_cot.cli.push import push
from hf_cot.cli.score import score
from hf_cot.cli.studies import report, sweep

app = typer.Typer(
    help="Study chain-of-thought training: build datasets, train with and without CoT, and evaluate.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data.app, name="data")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Gets data/, cot/, direct/ and report.html.")] = Path("outputs/demo"),
    seed: Annotated[int, typer.Option(help="The seed of the graph and of training.")] = 0,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Steps for each model.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train one model with CoT and one without on a small graph, and compare them."""
    from hf_cot.training.demo import REPORT, run_demo

    runs = run_demo(out.expanduser(), seed, max_steps, overwrite)
    if as_json:
        print_json({name: run.eval_results() for name, run in runs.items()})
        return
    for run in runs.values():
        print_run(run)
    print(f"\nLearning curves, circuits and the lens: {out / REPORT}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def train(context: typer.Context) -> None:
    """Train or resume one run. It takes the flags of recipes/sft_cot.py: see `hf-cot train --help`."""
    from hf_cot import training

    config = training.parse_config(context.args)
    print_run(training.train(config, training.load_training_data(config)), config.chains.json)


for command in (evaluate, score, sweep, report, merge, push):
    app.command()(command)
