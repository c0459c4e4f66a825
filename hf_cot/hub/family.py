"""The paper's datasets and the user's finished runs, published in one go."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hf_cot.data.composition import CompositionSettings
from hf_cot.data.jobs import make_composition
from hf_cot.data.math import make_math
from hf_cot.errors import HfCotError, require
from hf_cot.hub.push import push_folder
from hf_cot.hub.repo import Repo, check_repo_id
from hf_cot.hub.run_push import Notify
from hf_cot.runs import RECORD, Run
from hf_cot.tasks.base import NoiseTarget

# NAME[:VARIANT] -> what builds it into a folder.
Builders = dict[str, Callable[[Path], object]]

_PAPER = CompositionSettings()
_RATIOS = (0.001, 0.9, 1.8, 3.6, 12.6)
_NOISE: dict[NoiseTarget, tuple[float, ...]] = {
    "steps": (0.05, 0.1, 0.2, 0.4),
    "answer": (0.05, 0.2, 0.4, 0.6, 0.8),
    "both": (0.05, 0.1, 0.2, 0.4),
}
_MATH_NOISE = (0.4, 0.8, 1.0)
_LONGEST_NAME = 96


def paper_datasets(
    graph: CompositionSettings = _PAPER, train: str = "meta-math/MetaMathQA", test: str = "openai/gsm8k"
) -> Builders:
    """Two-hop questions are not among them, as their splits depend on the model."""
    graphs = {"": graph} | {f":ratio-{ratio:g}": replace(graph, ratio=(ratio,)) for ratio in _RATIOS}
    graphs[":test-3-hops"] = replace(graph, test_hops=(2, 3))
    graphs[":train-3-hops"] = replace(graph, hops=(2, 3), ratio=(graph.ratio[0], 3.6))
    builders: Builders = {
        f"hf-cot-composition{variant}": partial(make_composition, settings=settings)
        for variant, settings in graphs.items()
    }
    for target, ratios in _NOISE.items():
        for ratio in ratios:
            noisy = partial(make_composition, settings=graph, noise_ratio=ratio, noise_target=target)
            builders[f"hf-cot-composition:noise-{target}-{ratio:g}"] = noisy
    maths = partial(make_math, train=train, test=test, limit=100_000)
    builders["hf-cot-math"] = maths
    return builders | {f"hf-cot-math:noise-{ratio:g}": partial(maths, noise_ratio=ratio) for ratio in _MATH_NOISE}


def _run_name(folder: Path, outputs: Path) -> str:
    words = re.findall(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*", folder.relative_to(outputs).as_posix())
    name = "-".join(["hf-cot", *words])
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9].rstrip('-._')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _why_left_out(run: Run, private: bool) -> str | None:
    if not run.finished or run.merged_checkpoint:
        return "it is not a finished run"
    return "it was trained with --hub_private_repo" if run.settings["hub_private_repo"] and not private else None


def publish(
    namespace: str, datasets: Builders, data: Path, outputs: Path, notify: Notify, private: bool, dry_run: bool
) -> None:
    """One failure does not stop the rest. Calling it again sends only what is missing."""
    repos = [f"{namespace}/{name}" for name in dict.fromkeys(name.partition(":")[0] for name in datasets)]
    for repo_id in repos:  # before anything is built
        check_repo_id(repo_id) if dry_run else Repo.open(repo_id, "dataset", private)
    folders = {data / name.replace(":", "-"): name for name in datasets}
    folders |= {path.parent: _run_name(path.parent, outputs) for path in sorted(outputs.rglob(RECORD))}
    failures = ""
    for number, (folder, name) in enumerate(folders.items(), 1):
        target, count = f"{namespace}/{name}", f"[{number}/{len(folders)}]"
        try:
            if name not in datasets and (reason := _why_left_out(Run.open(folder), private)):
                notify(f"{count} {folder} is left out: {reason}.")
                continue
            notify(f"{count} {folder} {'would go' if dry_run else 'goes'} to {target}")
            if not dry_run:
                if name in datasets:
                    datasets[name](folder)
                push_folder(folder, target, notify, private)
        except HfCotError as error:
            failures += f"\n  {target}: {error}"
    require(not failures, f"These were not published. Mend the causes, and run the command again.{failures}")
