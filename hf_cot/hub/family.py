"""The paper's datasets and the user's finished runs, published in one go."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_cot.core.builds import builders
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.runs import RECORD, RunRecord
from hf_cot.data.building import Build
from hf_cot.hub.push import push_folder
from hf_cot.hub.repo import Repo, check_repo_id
from hf_cot.hub.run_push import Notify

# NAME[:VARIANT] -> what builds it into a folder.
Builders = dict[str, Callable[[Path], object]]

_LONGEST_NAME = 96


def paper_datasets(**changes: dict[str, Any]) -> Builders:
    """Those that the tasks list. `changes` has, by task, settings to take the place of the paper's."""
    return {
        name: Build.of(command, settings).write
        for command, task in builders().items()
        for name, settings in task.published_datasets(**changes.get(command, {})).items()
    }


def _run_name(folder: Path, outputs: Path) -> str:
    words = re.findall(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*", folder.relative_to(outputs).as_posix())
    name = "-".join(["hf-cot", *words])
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9].rstrip('-._')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _why_left_out(run: RunRecord, private: bool) -> str | None:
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
            if name not in datasets and (reason := _why_left_out(RunRecord.open(folder), private)):
                notify(f"{count} {folder} is left out: {reason}.")
                continue
            notify(f"{count} {folder} {'would go' if dry_run else 'goes'} to {target}")
            if not dry_run:
                if name in datasets:
                    datasets[name](folder)
                push_folder(folder, target, notify, private)
        except HfCotError as error:
            failures += f"\n  {target}: {error}"
    require(not failures, f"These were not published. Fix the causes, and run the command again.{failures}")
