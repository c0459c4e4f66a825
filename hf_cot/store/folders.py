"""Taking an output folder, and the one place where hf_cot deletes or replaces what is in it.

Each kind of output has a record that names its files: a dataset's manifest, a checkpoint's hashes, an analysis's JSON.
Only those files go, one by one, and a folder goes only when that leaves it empty.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, write_json
from hf_cot.core.notices import is_first_rank

LOCK, _SAVE_LOCK = ".hf_cot.lock", ".hf_cot_save.lock"
# Starts the name of the folder in which a save is written before it is moved into place.
_STAGED = ".partial-"
# Lists the files of a save while they are moved into place.
_MOVING = ".hf_cot_moving.json"


def _half_saved(folder: Path) -> list[str]:
    """The files that a save was replacing when it was killed."""
    return read_json(folder / _MOVING) if (folder / _MOVING).is_file() else []


def visible_entries(folder: Path) -> list[str]:
    """Names in an output folder that count as somebody's work. Hidden files (.git, locks) do not."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder to write to.")
    return sorted(path.name for path in folder.glob("*") if not path.name.startswith("."))


def check_folder(folder: Path, kind: str = "", record: str | None = None) -> None:
    """Refuse a folder that holds anything but half a save, or an earlier output of this kind, known by its record."""
    half_saved = {Path(name).parts[0] for name in _half_saved(folder)}
    entries = [name for name in visible_entries(folder) if name not in half_saved]
    found = f"other work ({', '.join(entries[:3])})" + (f", not {kind}" if kind else "")
    require(
        not entries or (record and (record in half_saved or (folder / record).is_file())),
        f"{folder} holds {found}. Choose a new or empty folder.",
    )


@contextmanager
def locked(folder: Path, wait: bool = True, name: str = LOCK) -> Iterator[None]:
    """Keep other processes out of a folder. The system drops the lock however this process ends."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / name)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise HfCotError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / name).unlink()
            if is_new:
                folder.rmdir()  # if it is empty, so that a command that was refused leaves nothing behind
        lock.release()


@contextmanager
def claimed(folder: Path, kind: str = "", record: str | None = None, wait: bool = False) -> Iterator[None]:
    """`check_folder`, and a lock for as long as the command works on it."""
    check_folder(folder, kind, record)  # before putting a lock in somebody else's
    with locked(folder, wait):
        check_folder(folder, kind, record)
        yield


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


def _move_in(staged: Path, folder: Path, earlier: Collection[str], record: str) -> None:
    written, ours = files_under(staged), [*earlier, *_half_saved(folder)]
    for taken in (folder / name for name in written if name not in ours):
        require(not os.path.lexists(taken), f"hf_cot did not write {taken}, and will not replace it. Move it away.")
    write_json(staged / _MOVING, sorted({*written, *ours}))
    (staged / _MOVING).replace(folder / _MOVING)
    old, new = folder / record, staged / record
    if old.is_file() and new.is_file() and old.read_bytes() != new.read_bytes():
        old.unlink()  # or a kill would leave it describing some files that are not its own
    remove_files(folder, (name for name in ours if name not in written))
    for name in sorted(written, key=lambda name: name == record):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)


@contextmanager
def replacing(folder: Path, earlier: Collection[str], record: str) -> Iterator[Path]:
    """The one way to save a folder: gives a folder to write in, whose files then replace the `earlier` ones.

    A failure changes nothing. The record moves last, so a reader that finds it finds its files. Saves to one folder
    take turns, and each clears away what a killed one left.
    """
    with locked(folder, name=_SAVE_LOCK):
        for left in folder.glob(f"{_STAGED}????????"):
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=_STAGED, dir=folder) as staged:
            yield Path(staged)
            _move_in(Path(staged), folder, earlier, record)
        (folder / _MOVING).unlink()
