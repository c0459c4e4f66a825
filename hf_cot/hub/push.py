"""Pushing a folder, whichever kind it is."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.folder import MANIFEST
from hf_cot.hub.dataset_push import DatasetPush
from hf_cot.hub.repo import Files, Repo, check_repo_id, sizes
from hf_cot.hub.run_push import Notify, complete_checkpoints, open_run_repo, planned_revisions, push_run
from hf_cot.store.folders import claimed
from hf_cot.store.runs import RECORD, RunRecord


def _summary(kind: str, repo_id: str, repo: Repo | None, revisions: dict[str, Files]) -> dict[str, Any]:
    listed = {revision: sizes(files) for revision, files in revisions.items()}
    place = {"repo_id": repo.id if repo else repo_id, "repo_type": kind, "url": repo and repo.url}
    return place | {"private": repo and repo.is_private(), "revisions": listed}


def push_folder(
    folder: Path,
    target: str,
    notify: Notify,
    private: bool | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """`revisions` has each file's bytes by revision. A dry run makes no request: `url` and `private` are None."""
    require("@" not in target, f"A push chooses its revisions itself. Leave the @ out of {target}.")
    repo_id, colon, variant = target.partition(":")
    check_repo_id(repo_id)
    require(folder.is_dir(), f"There is no folder {folder}. Name a dataset's or a run's.")
    if (folder / MANIFEST).is_file():
        dataset = DatasetPush(folder, variant if colon else None)
        repo = None if dry_run else Repo.open(repo_id, "dataset", private)
        files = dataset.push(repo, overwrite) if repo else dataset.files(repo_id)
        return _summary("dataset", repo_id, repo, {"main": files})

    require(
        (folder / RECORD).is_file(),
        f"{folder} has no {MANIFEST} and no {RECORD}. Name a dataset's folder, or a run's; its checkpoints go with it.",
    )
    require(not colon, f"Only datasets have variants, and {folder} is a run. Push it to a repo of its own.")
    run = RunRecord.open(folder)
    require(
        not (run.checkpoint or run.pulled_from),
        f"{folder} was pulled from the Hub. Push the folder that it was trained in.",
    )
    with nullcontext() if dry_run else claimed(folder, "an hf_cot run", RECORD):
        checkpoints = complete_checkpoints(run, notify)
        revisions = planned_revisions(run, checkpoints, repo_id)
        repo = None if dry_run else open_run_repo(run, repo_id, private, overwrite=overwrite)
        if repo:
            push_run(repo, run, checkpoints, notify)
        return _summary("model", repo_id, repo, revisions)
