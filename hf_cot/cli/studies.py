"""`hf-cot sweep` and `hf-cot report`."""

import gc
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hf_cot.cli.options import Json
from hf_cot.core.errors import require
from hf_cot.core.files import read_json
from hf_cot.core.notices import notify
from hf_cot.core.printing import print_json, print_table
from hf_cot.store.layout import REPORT, REPORT_PAGE, SWEEP_RECORD


def _collect_seldom() -> None:
    """Imports and figures make many objects and little garbage, which Python would search for all the time."""
    gc.set_threshold(20_000)


def _study(folder: Path, baseline: list[str] | None = None) -> Any:
    from hf_cot.evaluation.comparisons.baseline import named_baseline
    from hf_cot.store.study import open_study

    study = open_study(folder)
    if baseline:
        study.baseline = named_baseline(baseline, [cell.settings for cell in study.arms])
    for reason in study.unfair:
        notify(f"Warning: {reason}")
    return study


def _print_summary(summary: dict[str, Any], folder: Path, as_json: bool) -> None:
    from hf_cot.sweeps.summary import sweep_notes, sweep_table, warn_of_extended

    warn_of_extended(summary)
    if as_json:
        print_json(summary)
        return
    print_table("Accuracy: mean ± standard deviation over seeds", sweep_table(summary, folder), len(summary["grid"]))
    for note in sweep_notes(summary, folder):
        print(note)


def sweep(
    file: Annotated[Path, typer.Argument(help="A YAML file with data, train, grid and seeds.")],
    out: Annotated[Path | None, typer.Option(help="Default: the file's `out`, or outputs/ and its name.")] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time. Default: one a core, and no more than any GPUs hold.")
    ] = None,
    as_json: Json = False,
    executor: Annotated[
        Literal["local", "slurm", "submitit-local"],
        typer.Option(
            help="With slurm, each run is a job with the file's `slurm` settings. submitit-local tries that here."
        ),
    ] = "local",
) -> None:
    """Run a grid of settings and seeds, and write its report. Run it again to resume."""
    from hf_cot.core.yaml_files import read_yaml
    from hf_cot.sweeps.forks import importing_ahead
    from hf_cot.sweeps.stamp import Stamp

    _collect_seldom()
    given = read_yaml(file := file.expanduser())
    folder = (out or Path(str(given.get("out") or f"outputs/{file.stem}"))).expanduser()
    stamp = Stamp(given, folder, executor)
    if finished := stamp.finished_runs():
        for number, name in enumerate(finished, 1):
            notify(f"[{number}/{len(finished)}] {name} had finished already")
        notify("Nothing has changed since the sweep was last checked.")
        summary = read_json(folder / SWEEP_RECORD)
    else:
        with importing_ahead() if executor == "local" else nullcontext():
            from hf_cot.sweeps.grid import sweep_of
            from hf_cot.sweeps.runner import run_sweep

            summary = run_sweep(sweep_of(given, file), folder, jobs, executor, stamp)
    _print_summary(summary, folder, as_json)
    if any(cell["mean"] for cell in summary["cells"]):
        study = _study(folder)
        if not finished:
            from hf_cot.report.study_page import write_report

            write_report(study)
            stamp.save()
        typer.echo(f"\nThe report: {folder / REPORT / REPORT_PAGE}", err=as_json)
    failures = "".join(f"\n  {failure['run']}: {failure['error']}" for failure in summary["failed"])
    require(not failures, f"These runs failed, and only finished runs are in a mean. See the sweep's logs/.{failures}")


def report(
    folder: Annotated[
        str, typer.Argument(help="A sweep, a run, an evaluation, an analysis, a folder of those, or a run's Hub id.")
    ],
    out: Annotated[Path | None, typer.Option(help="Default: FOLDER/report. An earlier report is replaced.")] = None,
    as_json: Json = False,
    baseline: Annotated[
        list[str] | None,
        typer.Option(help="The arm to set the others against: a variant, a run's folder name, or AXIS=VALUE; repeats."),
    ] = None,
) -> None:
    """Write one HTML page from saved results, with each figure as PDF and PNG and each table as CSV and LaTeX."""
    _collect_seldom()

    from hf_cot.report.study_page import write_report
    from hf_cot.store.pull import locate_run

    written = write_report(_study(locate_run(folder, results_only=True), baseline), out and out.expanduser())
    if as_json:
        files = {
            kind: list(map(str, paths)) for kind, paths in (("figures", written.figures), ("tables", written.tables))
        }
        latex = [str(path.with_suffix(".tex")) for path in written.tables]
        print_json({"page": str(written.page), **files, "latex": latex})
    else:
        print(f"{written.page}\nBeside it: {len(written.figures)} figures, and {len(written.tables)} tables.")
