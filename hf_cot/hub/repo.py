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


def asked_privacy(private: bool, public: bool) -> bool | None:
    """The flags --private and --public, as Trainer's `hub_private_repo` has them: None if neither is given."""
    require(not (private and public), "A repo is either private or public. Ask for one of the two.")
    return private if private or public else None


def visibility_note(is_private: bool) -> str:
    return "The repo is private. Its settings on the Hub can make it public." if is_private else "The repo is public."


def sizes(files: Files) -> dict[str, int]:
    return {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in sorted(files.items())}


@dataclass(frozen=True)
class Repo:
    """Every method turns the Hub's faults into an HfCotError."""

    api: HfApi
    id: str
    kind: Literal["model", "dataset"]
    url: str
    may_be_public: bool
    """Whether the user asked for a public repo, or what goes up holds nothing that is not public already."""

    @classmethod
    def open(
        cls, repo_id: str, kind: Literal["model", "dataset"], private: bool | None = None, token: str | None = None
    ) -> "Repo":
        """Create it if need be, and make sure that the token may write to it. A bare name is the token owner's.

        A new repo is private unless `private` is False. One that exists keeps its visibility.
        """
        check_repo_id(repo_id)
        token = token or get_token()
        require(token, f"Pushing to {repo_id} needs a token, and there is none. {LOG_IN}, with a write token.")
        api, public = HfApi(token=token), private is False
        with hub_faults(HubName(repo_id), writing=True):
            url = api.create_repo(repo_id, repo_type=kind, private=not public, exist_ok=True)
            api.auth_check(url.repo_id, repo_type=kind, write=True)
        return cls(api, url.repo_id, kind, str(url), public)

    def is_private(self) -> bool:
        with self._faults():
            return bool(self.api.repo_info(self.id, repo_type=self.kind).private)

    def check_visibility(self) -> None:
        """Every commit asks this, since a repo can be made public while a run trains. So does long work before it."""
        require(
            self.may_be_public or self.is_private(),
            f"{self.id} exists and is public, and this {self.kind} may hold private rows. Make the repo private in its "
            "settings, or choose another. To publish, ask for it: `hf-cot push --public`, `make publish PUBLIC=1`, or "
            "`--hub_private_repo false` in training.",
        )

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
        self.check_visibility()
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
