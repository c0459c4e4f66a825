import os
import subprocess
import sys

import pytest

PROBE = """
import os
from hf_cot.training.launcher import lift_default_thread_limit
print(lift_default_thread_limit(), os.environ.get("OMP_NUM_THREADS"))
"""


@pytest.mark.parametrize(
    ("flags", "limit", "printed"),
    [
        ([], {}, "False None"),
        ([], {"OMP_NUM_THREADS": "1"}, "False 1"),
        (["--num-cpu-threads-per-process=1"], {}, "False 1"),
        (["--no_python", "timeout", "60", sys.executable], {}, "True 1"),
    ],
)
def test_only_the_launchers_own_limit_is_lifted(tmp_path, flags, limit, printed):
    (tmp_path / "probe.py").write_text(PROBE)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | limit
    command = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--num_processes",
        "1",
        *flags,
        tmp_path / "probe.py",
    ]
    assert subprocess.check_output(command, env=environment, text=True).strip() == printed
