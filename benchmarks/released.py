"""The last release, for the benchmarks that have it as their baseline. They need a clone with its history."""

import subprocess
from pathlib import Path
from shutil import unpack_archive

COMMIT = "fdb63a0"


def unpack_release(folder: Path) -> Path:
    """Give a folder that holds the release's `hf_cot`. Python imports it when that is first on its path."""
    archive, release = folder / "release.tar", folder / "release"
    command = ["git", "archive", "--output", str(archive.resolve()), COMMIT, "hf_cot"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    unpack_archive(archive, release)
    return release
