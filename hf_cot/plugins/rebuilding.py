"""How a dataset that may be edited or mixed was made, for its readers: as commands, and as settings."""

import shlex
from collections.abc import Mapping
from typing import Any

from hf_cot.plugins.builds import EDITED_FROM, EDITS, MIX, TEACHERS, build_command, origins

IN_PYTHON = "The rows were then edited in Python, so no command builds them again."
_UNKNOWN = "The rows were given in Python, so no command builds them again."


def was_edited(build: Mapping[str, Any]) -> bool:
    """Whether it or one of its parts was."""
    return EDITED_FROM in build or any(was_edited(origin["build"]) for origin in origins(build))


def edits_of(build: Mapping[str, Any]) -> list[str]:
    """What was done to its rows since they were built, in order."""
    if EDITED_FROM not in build:
        return []
    return build.get(EDITS, [IN_PYTHON if build[EDITED_FROM] else _UNKNOWN])


def is_only_labelled(build: Mapping[str, Any]) -> bool:
    """Whether teachers wrote its chains, and nothing else was done to its rows."""
    return TEACHERS in build and len(build[TEACHERS]) == len(build[EDITS])


def build_commands(build: dict[str, Any], noise: dict[str, Any] | None, out: str = "DIR") -> list[str]:
    """The lines of a script that builds it, as far as commands can."""
    if EDITED_FROM in build:
        lines = [line for each in origins(build) for line in build_commands(each["build"], each["noise"], out)]
        lines += [f"# {edit}" for edit in edits_of(build)]
    elif parts := build.get("parts"):
        lines = [line for name, each in parts.items() for line in build_commands(each["build"], each["noise"], name)]
        words = [word for name in parts for word in ("--part", f"{name}={name}")]
        for name, weight in (build["settings"]["weights"] or {}).items():
            words += ["--weight", f"{name}={weight!r}".removesuffix(".0")]
        lines.append(shlex.join(["hf-cot", "data", MIX, "--out", out, *words]))
    elif noise and noise["seed"] is None:  # a part with its mixture's noise, whose ratio is counted and no flag's
        return [build_command(build, None, out), f"# Noise then changed {noise['rows']:,} of its rows."]
    else:
        return [build_command(build, noise, out)]
    if noise and noise["seed"] is not None:  # noise that the rows came with has no seed
        lines.append(
            "# Training adds " + " ".join(f"--noise_{key} {noise[key]}" for key in ("ratio", "target", "seed"))
        )
    return lines


def data_settings(described: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a dataset's build, with each part's under its name. Edited rows are told apart by their fingerprint."""
    build = described["build"]
    if "parts" not in build:
        fingerprint = described.get("source", described)["fingerprint"]  # before any noise that training added
        labels = {f"label.{key}": value for each in build.get(TEACHERS, ()) for key, value in each["settings"].items()}
        return build["settings"] | labels | ({"edited": fingerprint[:8]} if EDITED_FROM in build else {})
    settings: dict[str, Any] = {"parts": list(build["parts"])}
    for name, part in build["parts"].items():
        own = {"weight": (build["settings"]["weights"] or {}).get(name), "command": part["build"]["command"]}
        own |= data_settings(part) | ({"noise_ratio": part["noise"]["ratio"]} if part["noise"] else {})
        settings |= {f"{name}.{key}": value for key, value in own.items()}
    return settings
