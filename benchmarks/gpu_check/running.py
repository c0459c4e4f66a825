"""Each check in a process of its own, and the rows that it gives."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

COLLECTED = "HF_COT_SPEED_UPS"
FAILURES = ("failed", "out of time", "not run")


class Check(NamedTuple):
    name: str
    words: list[str]
    """What follows `python -m`."""
    needs: tuple[str, ...] = ()
    """The earlier checks whose files it reads."""
    target: float | None = None
    figure: Callable[[str], str] | None = None
    """What its row shows if it passes, given the last line of its log. Any other row shows that line."""


class Row(NamedTuple):
    check: str
    figure: str
    outcome: str
    seconds: str = ""


class _Started:
    def __init__(self, check: Check, logs: Path, environment: dict[str, str]) -> None:
        self.check, self.start = check, time.perf_counter()
        self.log, self.speed_ups = logs / f"{check.name}.log", logs / f"{check.name}.jsonl"
        self.speed_ups.unlink(missing_ok=True)
        command, environment = [sys.executable, "-m", *check.words], environment | {COLLECTED: str(self.speed_ups)}
        with self.log.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)

    def stop(self) -> None:
        """End it with all that it has started, which would otherwise keep the device."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def rows(self, outcome: str) -> list[Row]:
        name, taken = self.check.name, f"{time.perf_counter() - self.start:.0f}"
        if outcome == "passed" and self.speed_ups.exists():
            rows = []
            for job, value in map(json.loads, self.speed_ups.read_text(encoding="utf-8").splitlines()):
                label = f"{name}: {Path(job).name}"  # a job may be named by its model's folder
                rows.append(Row(label, f"{value} times its baseline", _verdict(float(value), self.check.target), taken))
            return rows
        last = self.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        figure = " ".join(last.replace("|", " ").split())[:160]
        if outcome == "passed":
            figure = self.check.figure(figure) if self.check.figure else ""
        return [Row(name, figure, outcome, taken)]


def _verdict(speed_up: float, target: float | None) -> str:
    return "passed" if target is None else f"{'meets' if speed_up >= target else 'misses'} the target of {target}"


class Checker:
    def __init__(self, logs: Path, environment: dict[str, str]) -> None:
        self.logs, self.environment = logs, environment
        self.outcomes: dict[str, str] = {}

    def run(self, checks: list[Check], at_once: int, seconds: float) -> Iterator[Row]:
        """Give each check's rows as it ends. Checks start in their order, once what they need has passed."""
        deadline, waiting = time.perf_counter() + seconds, list(checks)
        running: list[_Started] = []
        try:
            while waiting or running:
                is_late = time.perf_counter() >= deadline
                for each in list(running):
                    if (code := each.process.poll()) is not None or is_late:
                        each.stop()
                        running.remove(each)
                        outcome = "out of time" if code is None else "failed" if code else "passed"
                        self.outcomes[each.check.name] = outcome
                        yield from each.rows(outcome)
                for check in list(waiting):
                    lacking = [name for name in check.needs if self.outcomes.get(name) in FAILURES]
                    if lacking or is_late:
                        waiting.remove(check)
                        self.outcomes[check.name] = "not run"
                        yield Row(check.name, f"it needs {lacking[0]}" if lacking else "no time was left", "not run")
                    elif len(running) < at_once and all(name in self.outcomes for name in check.needs):
                        waiting.remove(check)
                        running.append(_Started(check, self.logs, self.environment))
                time.sleep(0.02)
        finally:
            for each in running:
                each.stop()
