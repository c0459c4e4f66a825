"""The paper's datasets and the runs that the user names, published in one go."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.hub.faults import is_rate_limit
from hf_cot.hub.push import push_folder
from hf_cot.hub.repo import Repo, check_repo_id
from hf_cot.hub.run_push import Notify, open_run_repo
from hf_cot.paper.datasets import Builders
from hf_cot.store.runs import RECORD, RunRecord

_LONGEST_NAME = 96


def _run_name(folder: Path) -> str:
    """From its path under `outputs/`. Of a folder elsewhere, only the last part is shown."""
    folder, outputs = Path(os.path.abspath(folder)), Path("outputs").absolute()
    path = folder.relative_to(outputs).as_posix() if folder.is_relative_to(outputs) else folder.name
    words = re.findall(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*", path)
    name = "-".join(["hf-cot", *words])
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9].rstrip('-._')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _named_runs(folders: Sequence[Path]) -> dict[str, Path]:
    """By the names of their repos."""
    runs: dict[str, Path] = {}
    for folder in folders:
        require((folder / RECORD).is_file(), f"{folder} is not the folder of a run. Name each run that is to be sent.")
        other = runs.setdefault(_run_name(folder), folder)
        require(other.samefile(folder), f"{other} and {folder} would share a repo. Send one with `hf-cot push`.")
    return runs


def publish(
    namespace: str,
    datasets: Builders,
    data: Path,
    run_folders: Sequence[Path],
    notify: Notify,
    private: bool | None,
    dry_run: bool,
) -> None:
    """Of all failures, only the Hub's rate limit stops the rest. Calling it again sends only what is missing."""
    runs = _named_runs(run_folders)
    # Whatever would be refused shows before anything is built.
    for name, folder in runs.items():
        push_folder(folder, f"{namespace}/{name}", lambda message: None, dry_run=True)
    for repo_id in dict.fromkeys(f"{namespace}/{name.partition(':')[0]}" for name in datasets):
        check_repo_id(repo_id) if dry_run else Repo.open(repo_id, "dataset", private).check_visibility()
    if not dry_run:
        for name, folder in runs.items():
            open_run_repo(RunRecord.open(folder), f"{namespace}/{name}", private)

    folders = [*((name, data / name.replace(":", "-")) for name in datasets), *runs.items()]
    failures = ""
    for number, (name, folder) in enumerate(folders, 1):
        target = f"{namespace}/{name}"
        notify(f"[{number}/{len(folders)}] {folder} {'would go' if dry_run else 'goes'} to {target}")
        if dry_run:
            continue
        try:
            if folder not in runs.values():
                datasets[name](folder)
            push_folder(folder, target, notify, private)
        except HfCotError as error:
            failures += f"\n  {target}: {error}"
            require(not is_rate_limit(error), f"Publishing has stopped. The same command sends the rest.{failures}")
    require(not failures, f"These were not published. Fix the causes, and run the command again.{failures}")
