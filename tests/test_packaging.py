import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.support import REPOSITORY


def test_the_wheel_holds_every_file_and_works_away_from_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "hf_cot", source / "hf_cot", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    files = {path.relative_to(source).as_posix() for path in (source / "hf_cot").rglob("*") if path.is_file()}
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert "hf_cot/py.typed" in files
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files

    environment = tmp_path / "environment"
    venv.create(environment)
    subprocess.run([*pip, "--python", environment / "bin/python", "install", "--no-deps", wheel], check=True)
    # The dependencies are borrowed. A plain path does not bring the checkout's editable install with it.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    where = [environment / "bin/python", "-c", "import hf_cot; print(hf_cot.__file__)"]
    assert Path(subprocess.check_output(where, cwd=tmp_path, env=clean, text=True)).is_relative_to(packages)
    report = [environment / "bin/hf-cot", "report", REPOSITORY / "tests/released/4e20aa2/finished", "--out", "report"]
    subprocess.run(report, cwd=tmp_path, env=clean, check=True)
    assert ">Circuits</h2>" in (tmp_path / "report/report.html").read_text()
    assert (tmp_path / "report/browser/browser.js").is_file()
