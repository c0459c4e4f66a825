"""A repo that is being written to."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.utils import validate_repo_id

from hf_cot.core.errors import require
from hf_cot.core.hub.faults import LOG_IN, hub_faults
from hf_cot.core.hub.names import HubName

CARD = "README.md"
# Path in the repo -> a file, or the content that goes up in its place.
Files = Mapping[str, Path | bytes]
# What a repo may hold and still count as empty.
BLANK = {".gitattributes", CARD, "LICENSE"}


def check_repo_id(repo_id: str) -> None:
    with hub_faults(HubName(repo_id), writing=True):
        validate_repo_id(repo_id)


def sizes(files: Files) -> dict[str, int]:
    return {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in sorted(files.items())}


@dataclass(frozen=True)
class Repo:
    """Every method turns the Hub's faults into an HfCotError."""

    api: HfApi
    id: str
    kind: Literal["model", "dataset"]
    url: str

    @classmethod
    def open(
        cls, repo_id: str, kind: Literal["model", "dataset"], private: bool | None = None, token: str | None = None
    ) -> "Repo":
        """Create it if need be, and make sure that the token may write to it. A bare name is the token owner's."""
        check_repo_id(repo_id)
        token = token or get_token()
        require(token, f"Pushing to {repo_id} needs a token, and there is none. {LOG_IN}, with a write token.")
        api = HfApi(token=token)
        with hub_faults(HubName(repo_id), writing=True):
            url = api.create_repo(repo_id, repo_type=kind, private=private or None, exist_ok=True)
            api.auth_check(url.repo_id, repo_type=kind, write=True)
            require(
                not private or api.repo_info(url.repo_id, repo_type=kind).private,
                f"{url.repo_id} exists and is public. Make it private in its settings, or choose another repo id.",
            )
        return cls(api, url.repo_id, kind, str(url))

    @contextmanager
    def _faults(self, revision: str | None = None) -> Iterator[None]:
        with hub_faults(HubName(self.id, revision=revision), writing=True):
            yield

    def branches(self) -> dict[str, str]:
        """The commit that each is at."""
        with self._faults():
            return {
                ref.name: ref.target_commit for ref in self.api.list_repo_refs(self.id, repo_type=self.kind).branches
            }

    def files(self, commit: str) -> list[str]:
        with self._faults(commit):
            return self.api.list_repo_files(self.id, repo_type=self.kind, revision=commit)

    @contextmanager
    def fetched(self, name: str, commit: str) -> Iterator[Path]:
        """One file, outside the cache, where it would pass for a whole revision when offline."""
        with tempfile.TemporaryDirectory() as cache:
            with self._faults(commit):
                path = self.api.hf_hub_download(self.id, name, repo_type=self.kind, revision=commit, cache_dir=cache)
            yield Path(path)

    def commit(self, branch: str, parent: str, files: Files, replaces: Callable[[str], bool], message: str) -> str:
        """One commit, which also deletes the old files that `replaces` picks. What the Hub has is not sent again."""
        for name, file in files.items():
            if isinstance(file, bytes) or file.suffix in (".json", ".jsonl", ".jinja", ".py"):
                content = file if isinstance(file, bytes) else file.read_bytes()
                require(str(self.api.token).encode() not in content, f"{name} holds your Hub token. Take it out.")
        old = [name for name in self.files(parent) if name not in files and replaces(name)]
        with self._faults(branch):
            operations: list[CommitOperation] = [
                *map(CommitOperationDelete, old),
                *(CommitOperationAdd(*item) for item in files.items()),
            ]
            return self.api.create_commit(
                self.id, operations, commit_message=message, repo_type=self.kind, revision=branch, parent_commit=parent
            ).oid

    def create_branch(self, branch: str, commit: str) -> None:
        with self._faults(commit):
            self.api.create_branch(self.id, branch=branch, revision=commit, repo_type=self.kind)

    def delete_branch(self, branch: str) -> None:
        with self._faults(branch):
            self.api.delete_branch(self.id, branch=branch, repo_type=self.kind)
