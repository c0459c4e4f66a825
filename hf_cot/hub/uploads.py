"""`--push_to_hub`: checkpoints go up in the background, and none is deleted before it is there.

Trainer's own pushing is off. It makes no branches, skips a save while another is on its way, and uploads pickles.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.core.notices import notify
from hf_cot.hub.repo import visibility_note
from hf_cot.hub.run_push import complete_checkpoints, open_run_repo, push_checkpoint, push_run
from hf_cot.store.checkpoints import CheckpointKeeper, remove_checkpoint
from hf_cot.store.runs import RunRecord


class Uploads(CheckpointKeeper):
    """Only the first rank has one. Making it finds a missing token, a missing right, or a bad or public repo."""

    def __init__(self, run: RunRecord, token: str | None) -> None:
        settings = run.settings
        self.run, self.with_checkpoints = replace(run), settings["hub_strategy"] != "end"
        repo_id = settings["hub_model_id"] or run.folder.resolve().name
        self.repo = open_run_repo(run, repo_id, settings["hub_private_repo"], token)
        self.worker = ThreadPoolExecutor(1)
        self.sent: dict[Path, Future[bool]] = {}
        self.spared: set[Path] = set()

    def __exit__(self, error_type: Any, *details: Any) -> None:
        self.worker.shutdown(cancel_futures=True)
        if error_type and any(map(self._is_missing, self.sent)):
            notify(f"Some checkpoints are not on the Hub yet. {self._fix} sends them.")

    @property
    def _fix(self) -> str:
        public = " --public" if self.run.settings["hub_private_repo"] is False else ""
        return f"The same command, or `hf-cot push {self.run.folder} {self.repo.id}{public}`,"

    def _send(self, folder: Path) -> bool:
        try:
            push_checkpoint(self.repo, self.run, int(folder.name.removeprefix("checkpoint-")), folder)
        except Exception as error:  # whatever it is, training goes on
            notify(f"Warning: {folder.name} was not pushed. It is kept, and tried again at the next save. {error}")
            return False
        return True

    def _is_missing(self, folder: Path) -> bool:
        upload = self.sent.get(folder)
        return upload is not None and not (upload.done() and not upload.cancelled() and upload.result())

    def add(self, *folders: Path) -> None:
        """Queue complete checkpoints, after those that failed before."""
        if self.with_checkpoints:
            failed = [folder for folder, upload in self.sent.items() if upload.done() and not upload.result()]
            self.sent |= {folder: self.worker.submit(self._send, folder) for folder in (*failed, *folders)}

    def start(self) -> None:
        """Queue those of an earlier start, which may have ended before they were sent."""
        self.add(*complete_checkpoints(self.run, lambda message: None).values())

    def discard(self, folder: Path) -> None:
        """Delete an old checkpoint, now or when it is on the Hub."""
        if self._is_missing(folder):
            self.spared.add(folder)
        else:
            self.spared.discard(folder)
            remove_checkpoint(folder)

    def finish(self) -> None:
        """Send what is still missing, and then the finished run."""
        self.worker.shutdown()
        self.sent.clear()
        run = RunRecord.open(self.run.folder)
        try:
            push_run(self.repo, run, complete_checkpoints(run, notify) if self.with_checkpoints else {}, notify)
        except HfCotError as error:
            raise HfCotError(
                f"The run has finished and is saved in {run.folder}, but it is not all on the Hub. {error} "
                f"{self._fix} sends what is missing."
            ) from None
        for folder in self.spared:
            remove_checkpoint(folder)
        notify(f"Pushed to {self.repo.url}\n{visibility_note(self.repo.is_private())}")
