"""`hf-cot demo`: the paper's main comparison (Figure 1) at a size for a laptop."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hf_cot import api
from hf_cot.cli import print_run
from hf_cot.cli.options import Json, Overwrite
from hf_cot.core.files import write_text
from hf_cot.core.notices import notify
from hf_cot.core.printing import print_json
from hf_cot.plugins.builds import demo_task
from hf_cot.store.folders import check_folder, visible_entries
from hf_cot.store.runs import RECORD, RunRecord

# Both models have fitted their rows by then, and the one with CoT is right on OOD.
STEPS = 650


def demo(
    out: Annotated[Path, typer.Option(help="Gets data/, cot/, direct/, figures/ and report.html.")] = Path(
        "outputs/demo"
    ),
    seed: Annotated[int, typer.Option(help="The seed of the graph and of training.")] = 0,
    max_steps: Annotated[int | None, typer.Option(min=1, help=f"Steps for each model. Default: {STEPS}.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train one model with CoT and one without on a small graph, and compare them."""
    from hf_cot.data.folder import MANIFEST
    from hf_cot.sweeps.processes import beside

    folder, task = out.expanduser(), demo_task()
    if visible_entries(folder) != ["data"]:  # a demo that was killed while it built its dataset has no more
        check_folder(folder, "a demo", f"data/{MANIFEST}")
    notify(f"Building a small graph in {folder / 'data'}.")
    api.build_chains(task.name, folder / "data", overwrite, {"seed": seed, **(task.demo_settings or {})})
    if not overwrite and (folder / "cot" / RECORD).exists():  # one that was begun keeps its length
        max_steps = max_steps or RunRecord.open(folder / "cot").settings["max_steps"]
    max_steps = max_steps or STEPS
    shared: dict[str, Any] = {
        "data": str(folder / "data"),
        "seed": seed,
        "max_steps": max_steps,
        "overwrite": overwrite,
    }
    cot, direct = (shared | {"out": str(folder / name), "reasoning": name} for name in ("cot", "direct"))
    with beside([("train", direct), ("analyze", {"run": direct["out"], "analysis": "circuit"})]) as has_trained:
        from hf_cot.cli.demo_page import comparison_page, panel

        runs = {"cot": api.train(**cot)}
        notify("Looking inside the model, and then on to the one without CoT.")
        first, is_trained = panel(runs["cot"], folder / "figures"), has_trained()
    runs["direct"] = api.load_run(folder / "direct") if is_trained else api.train(**direct)
    panels = [first, panel(runs["direct"], folder / "figures")]
    write_text(folder / "report.html", comparison_page(runs["cot"], panels, folder / "figures"))
    if as_json:
        print_json({name: run.scores for name, run in runs.items()})
        return
    for run in runs.values():
        print_run(run.record)
    print(f"\nLearning curves, circuits and the lens: {out / 'report.html'}")
