"""Taking an output folder, and the one place where hf_cot deletes or replaces what is in it.

Each kind of output has a record that names its files: a dataset's manifest, a checkpoint's hashes, an analysis's JSON.
Only those files go, one by one, and a folder goes only when that leaves it empty.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import is_first_rank

_LOCK = ".hf_cot.lock"


def visible_entries(folder: Path) -> list[str]:
    """Names in an output folder that count as somebody's work. Hidden files (.git, locks) do not."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder to write to.")
    return sorted(path.name for path in folder.glob("*") if not path.name.startswith("."))


def check_folder(folder: Path, kind: str = "", record: str | None = None) -> None:
    """Refuse a folder that holds anything, unless it is an earlier output of this kind, known by its record."""
    entries = visible_entries(folder)
    found = f"other work ({', '.join(entries[:3])})" + (f", not {kind}" if kind else "")
    require(
        not entries or (record and (folder / record).is_file()),
        f"{folder} holds {found}. Choose a new or empty folder.",
    )


@contextmanager
def claimed(folder: Path, kind: str = "", record: str | None = None, wait: bool = False) -> Iterator[None]:
    """`check_folder`, and a lock that keeps other processes out. The system drops it however this process ends."""
    check_folder(folder, kind, record)  # before putting a lock in somebody else's
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise HfCotError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        check_folder(folder, kind, record)
        yield
    finally:
        if is_new and os.listdir(folder) == [_LOCK]:  # a command that was refused leaves nothing behind
            with suppress(OSError):
                remove_files(folder, [_LOCK])
        lock.release()


def claimed_if_named(out: Path | None) -> AbstractContextManager[None]:
    """A folder that a user names for results must be empty. Under a launcher, the first rank writes to it."""
    return claimed(out) if out and is_first_rank() else nullcontext()


def files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Delete the named files in their order, and then each folder that they leave empty, up to `folder` itself."""
    emptied: set[Path] = set()
    for name in map(Path, names):
        # A record may come from somebody else, and must not reach outside its folder.
        if not (name.is_absolute() or ".." in name.parts or (folder / name).is_dir()):
            with suppress(FileNotFoundError, NotADirectoryError):
                (folder / name).unlink()
                emptied.update(name.parents)
    for parent in sorted(emptied, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def move_files(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(target / name)
            for parent in Path(name).parents:
                with suppress(OSError):
                    (source / parent).rmdir()


@contextmanager
def replacing(folder: Path, earlier: Collection[str], record: str) -> Iterator[Path]:
    """Gives a folder to write in, whose files then take the place of the `earlier` ones. A failure changes nothing.

    The record moves first, so whenever a kill comes, it names every file of ours that is there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield (staged := Path(name))
        written = files_under(staged)
        for taken in (folder / name for name in written if name not in earlier):
            require(not os.path.lexists(taken), f"hf_cot did not write {taken}, and will not replace it. Move it away.")
        remove_files(folder, (name for name in earlier if name not in written))
        for name in sorted(written, key=lambda name: name != record):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)
