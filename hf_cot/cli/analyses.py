"""The commands that analyse a run on its graph."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hf_cot.cli.options import Json, TrustRemoteCode
from hf_cot.cli.output import print_json, print_table
from hf_cot.errors import require
from hf_cot.folders import check_folder, claimed
from hf_cot.report import analysis_tables as tables
from hf_cot.runs import ANALYSES
from hf_cot.saved_analyses import place_for, saving

if TYPE_CHECKING:
    from hf_cot.analysis.subject import Subject

RunFolder = Annotated[str, typer.Argument(help="A run folder, one of its checkpoints, or ID[@REVISION].")]
Dataset = Annotated[str | None, typer.Option(help="Another dataset on the run's graph. Default: the run's own.")]
Splits = Annotated[list[str] | None, typer.Option("--split", help="A split to analyse; repeat for more.")]
Examples = Annotated[int, typer.Option(min=1, help="Examples of each split.")]
# The weights and the dataset name a result's folder, and the rest do not change it.
_NOT_SHAPING = ("run", "runs", "all_checkpoints", "dataset", "out", "trust_remote_code", "as_json")


def _open(run: str, dataset: str | None = None, trust_remote_code: bool = False) -> "Subject":
    from hf_cot.analysis.subject import open_subject
    from hf_cot.hub.pull import locate_run

    return open_subject(locate_run(run), dataset, trust_remote_code)


def _options(context: typer.Context, **others: Any) -> dict[str, Any]:
    """Those that shape the result, where they are not the defaults."""
    given = {option.name: context.params[option.name or ""] for option in context.command.params}
    defaults = {option.name: option.default for option in context.command.params}
    changed = {name: value for name, value in given.items() if value != defaults[name] and value not in ((), [], None)}
    shaping = {str(name): value for name, value in changed.items() if name not in _NOT_SHAPING}
    return json.loads(json.dumps(shaping | others))


def _save(record: dict[str, Any], subject: "Subject", name: str) -> Path:
    folder = place_for(subject.results_folder, name, record)
    with saving(folder, name, record):
        return folder / f"{name}.json"


def _print_circuit(record: dict[str, Any]) -> None:
    settings = record["settings"]
    print_table(f"Circuits at step {record['step']:,} (95% intervals)", tables.stage_table(record), labels=6)
    for split, stages in record["splits"].items():
        for number, stage in enumerate(stages, 1):
            if not stage["found"]:
                print(f"{split}, stage {number}: no circuit, as {stage['reason']}.")
    if len(inputs := tables.input_table(record)) > 1:
        print_table(f"One piece changed; it counts when clearly above {settings['threshold']:g}", inputs, labels=4)
    title = f"The first layer where a bridge is the top token for {settings['resolved_share']:.0%} of the examples"
    print_table(title, tables.bridge_table(record), labels=3)


def circuit(
    context: typer.Context,
    runs: Annotated[list[str], typer.Argument(help="A run, or some of its checkpoints: folders or ID[@REVISION].")],
    all_checkpoints: Annotated[bool, typer.Option("--all-checkpoints", help="Show how the circuit forms.")] = False,
    splits: Splits = None,
    examples: Examples = 300,
    threshold: Annotated[float, typer.Option(help="The share of flips that a kept node must clearly exceed.")] = 0.2,
    min_accuracy: Annotated[float, typer.Option(help="A stage that is right less often has no circuit.")] = 0.5,
    layer_step: Annotated[int | None, typer.Option(min=1, help="Trace every so many layers.")] = None,
    seed: Annotated[int, typer.Option(help="Picks the examples and their donors.")] = 0,
    dataset: Dataset = None,
    out: Annotated[Path | None, typer.Option(help="Default: a folder under RUN/analyses.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Find each stage's circuit by causal tracing, and draw it."""
    from hf_cot.analysis.circuits.finder import CircuitSettings, find_circuits
    from hf_cot.hub.pull import locate_checkpoints, locate_run
    from hf_cot.models.saved import open_weights
    from hf_cot.report.circuit import formation_figure, save_circuits
    from hf_cot.report.saving import save_figure

    settings = CircuitSettings(examples, threshold, min_accuracy, layer_step, seed)
    if out:
        check_folder(out)
    if all_checkpoints:
        folders = [folder for run in runs for folder in locate_checkpoints(run)]
        require(len(folders) > 1, "The run has under two checkpoints. Train with --save_total_limit 0 to keep all.")
    else:
        folders = [locate_run(run) for run in runs]
    owners = {(owner.id, owner.results_folder.resolve()) for owner in map(open_weights, folders)}
    require(len(owners) == 1, "These folders belong to different runs. Give one run, or checkpoints of one.")

    by_step, pictures, ending = {}, [], ""
    with claimed(out) if out else nullcontext():
        for weights in folders:
            subject = _open(str(weights), dataset, trust_remote_code)
            record = by_step[subject.step] = find_circuits(subject, settings, splits) | {"options": _options(context)}
            if out:
                folder = out / subject.name if len(folders) > 1 else out
            elif (folder := place_for(subject.results_folder, "circuit", record)).name != subject.name:
                ending = f"-{folder.name[-8:]}"  # so the picture of how it forms replaces no other either
            pictures = save_circuits(record, folder)
        records = [record for _, record in sorted(by_step.items())]
        if len(records) > 1:
            folder = out or subject.run.results_folder / ANALYSES
            figures = {split: formation_figure(records, split) for split in record["splits"]}
            pictures = [save_figure(figure, folder, f"formation-{split}{ending}") for split, figure in figures.items()]
    if as_json:
        print_json(record if len(folders) == 1 else {"checkpoints": records})
        return
    for record in records[:-1]:
        print_table(f"Circuits at step {record['step']:,}", tables.stage_table(record), labels=6)
    _print_circuit(records[-1])
    print("\nPictures, with PDF and JSON beside them:", *pictures, sep="\n  ")


def bounds(
    context: typer.Context,
    run: RunFolder,
    examples: Examples = 300,
    ood_share: Annotated[float, typer.Option(min=0, max=1, help="The paper's alpha; 0 and 1 are always shown.")] = 0.5,
    noise_ratio: Annotated[float | None, typer.Option(min=0, max=1, help="For Theorem 3. Default: the run's.")] = None,
    clean_run: Annotated[str | None, typer.Option(help="A run without noise, for Theorem 3's clean KL.")] = None,
    as_json: Json = False,
) -> None:
    """Estimate the terms of Theorems 1 to 3, and show each bound beside the observed gap."""
    from hf_cot.analysis.divergence import estimate_bounds

    subject = _open(run)
    clean = _open(clean_run) if clean_run else None
    options = _options(context, **({"clean_run": f"{clean.run.id[:8]}, {clean.name}"} if clean else {}))
    record = estimate_bounds(subject, examples, ood_share, noise_ratio, clean) | {"options": options}
    path = _save(record, subject, "bounds")
    if as_json:
        print_json(record)
        return
    print_table("Error, and KL in nats", tables.divergence_table(record))
    print_table(f"Test error minus training error (R = 1/2, N = {record['train_size']:,})", tables.bound_table(record))
    for note in tables.bound_notes(record):
        print(note)
    print(f"\nSaved in {path}")


def blame(context: typer.Context, run: RunFolder, splits: Splits = None, as_json: Json = False) -> None:
    """For each wrong chain, find the noisy training rows that teach its first wrong entity."""
    from hf_cot.analysis.blame import blame_noise

    subject = _open(run)
    record = blame_noise(subject, splits) | {"options": _options(context)}
    path = _save(record, subject, "blame")
    if as_json:
        print_json(record)
        return
    print_table("Errors that the noise explains (95% intervals)", tables.blame_table(record))
    print_table("Some of them", tables.blame_examples(record, 5), labels=4)
    print(f"\nEvery error, with its noisy rows: {path}")


def mask(context: typer.Context, run: RunFolder, dataset: Dataset = None, as_json: Json = False) -> None:
    """Read e3 at the mask of `e1 r1 r2 [mask]`, with the blocks run once and twice."""
    from hf_cot.analysis.mask import mask_test

    subject = _open(run, dataset)
    record = mask_test(subject) | {"options": _options(context)}
    path = _save(record, subject, "mask")
    if as_json:
        print_json(record)
        return
    title = f"The last layer (95% intervals; chance {record['chance']:.3f}; --n_loops {record['trained_loops']})"
    print_table(title, tables.mask_table(record), labels=2)
    print(f"\nEvery layer: {path}")
