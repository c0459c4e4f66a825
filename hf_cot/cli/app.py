"""The commands that train and evaluate."""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot.cli import data
from hf_cot.cli.evaluate import evaluate
from hf_cot.cli.merge import merge
from hf_cot.cli.options import Json, Overwrite
from hf_cot.cli.output import print_json, print_run, print_table
from hf_cot.cli.push import push
from hf_cot.cli.score import score
from hf_cot.errors import require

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


for command in (evaluate, score, merge, push):
    app.command()(command)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(help="A YAML file with data, train, grid and seeds.")],
    out: Annotated[Path | None, typer.Option(help="Default: outputs/ and the file's name.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at a time. Default: one a GPU, or one a core.")] = None,
    as_json: Json = False,
) -> None:
    """Run a grid of settings and seeds. Run it again to resume."""
    from hf_cot.report.tables import sweep_table
    from hf_cot.sweeps.runner import run_sweep

    summary = run_sweep(file.expanduser(), (out or Path("outputs") / file.stem).expanduser(), jobs)
    if as_json:
        print_json(summary)
    else:
        print_table("Accuracy: mean ± standard deviation over seeds", sweep_table(summary), len(summary["grid"]))
    failures = "".join(f"\n  {failure['run']}: {failure['error']}" for failure in summary["failed"])
    require(not failures, f"These runs failed, and are in no mean. Their logs are in the sweep's logs/.{failures}")
