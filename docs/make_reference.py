"""python docs/make_reference.py

Write the reference pages that come from the code. A test fails if the committed ones differ.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol, get_args, get_origin

import typer.main

import hf_cot
from hf_cot.cli.app import make_app
from hf_cot.core.files import write_text
from hf_cot.plugins import arguments, task_protocols
from hf_cot.plugins.plugin import Plugin
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import Setting, field_docstrings, settings_of
from hf_cot.sweeps.grid import SECTIONS
from hf_cot.sweeps.slurm import SlurmSettings

FOLDER = Path(__file__).parent / "reference"
# By module, the names that later releases keep.
STABLE = {
    "hf_cot": " ".join(sorted(hf_cot.__all__, key=lambda name: (name[0].isupper(), name))),
    "hf_cot.training": "parse_config load_training_data train",
    "hf_cot.cli": "print_run clean_exit",
    "hf_cot.evaluation.bounds": "kl_divergence chain_and_answer_kl mixture_kl gap_bound divergence_bound cot_bound "
    "noise_bound",
}
_LIMITS = {
    "facts in a graph": "tasks.composition.settings.MAX_FACTS",
    "relations in a graph": "tasks.composition.settings.MAX_RELATIONS",
    "entities × relations of a random graph": "tasks.composition.settings.MAX_GRAPH_DRAWS",
    "hops in a chain": "tasks.composition.settings.MAX_HOPS",
    "training chains on a graph": "tasks.composition.settings.MAX_TRAINING_CHAINS",
    "hops in all of those chains": "tasks.composition.settings.MAX_TRAINING_HOPS",
    "two-hop paths, with `--split-by pair`": "tasks.composition.graph.MAX_PATHS_FOR_PAIRS",
    "characters in the name of an entity or a relation": "tasks.composition.triples.MAX_NAME_CHARACTERS",
    "digits in arithmetic": "tasks.arithmetic.MAX_DIGITS",
    "elements in state tracking": "tasks.state.MAX_LENGTH",
    "rows of either of those tasks": "tasks.shared.sizes.MAX_ROWS",
    "the sum of those rows' sizes": "tasks.shared.sizes.MAX_UNITS",
    "operations, or distractors, in a question of equations": "tasks.equations.builder.MAX_SIZE",
    "their modulus": "tasks.equations.builder.MAX_MODULUS",
    "equations in all rows, if each had the most that it can": "tasks.equations.builder.MAX_EQUATIONS",
    "functions in one question": "tasks.functions.settings.MAX_DEPTH",
    "letters in its string": "tasks.functions.settings.MAX_LENGTH",
    "compositions of the greatest trained depth": "tasks.functions.settings.MAX_COMPOSITIONS",
    "chains or facts of functions": "tasks.functions.settings.MAX_ROWS",
    "letters in all their steps and answers": "tasks.functions.settings.MAX_LETTERS",
    "training rows of a mixture, with its repeats": "data.mixing.MAX_ROWS",
    "characters in a row of a file": "data.tables.MAX_ROW_CHARACTERS",
    "levels of nesting in such a row": "data.json_rows.MAX_NESTING",
    "characters in a maths answer": "tasks.math.numbers.MAX_ANSWER_LENGTH",
    "blocks in a model from scratch": "plugins.arguments.MAX_BLOCKS",
    "runs in a sweep": "sweeps.grid.MAX_RUNS",
    "bytes in a YAML file": "core.yaml_files.MAX_BYTES",
}


def _prose(text: str) -> str:
    """Outside code, `<` and `*` would be read as markup."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else part.replace("<", "&lt;").replace("*", r"\*") for part in parts)


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = (" | ".join(" ".join(_prose(cell).split()).replace("|", r"\|") for cell in row) for row in (header, *rows))
    first, *others = (f"| {line} |" for line in lines)
    return "\n".join([first, "| --- " * len(header) + "|", *others]) if others else ""


def _value(value: Any) -> str:
    if value is None or value is MISSING or value in ((), []):
        return ""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"`{text.lower() if isinstance(value, bool) else text}`"


def _help(text: str | None, choices: Iterable[Any]) -> str:
    return f"{text or ''} {'One of ' + ', '.join(map(_value, choices)) + '.' if choices else ''}"


def _settings(settings: dict[str, Setting], prefix: str) -> str:
    rows = (
        [f"`{prefix}{name}`", _value(each.default), _help(each.help, each.choices)] for name, each in settings.items()
    )
    return _table(["flag" if prefix else "key", "default", "meaning"], rows)


def _command(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from _command(inner, f"{path} {name}")
        return
    rows = []
    for option in command.params:
        name = option.opts[0] if option.opts[0].startswith("--") else option.name.upper()
        default = "required" if option.required else _value(option.default)
        kind = option.type_descriptor.annotation
        rows.append([f"`{name}`", default, _help(option.help, get_args(kind) if get_origin(kind) is Literal else ())])
    yield from (f"## {path}", _prose(inspect.cleandoc(command.help)))
    yield _table(["argument", "default", "meaning"], rows) or "It takes [the training flags](training-flags.md)."


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "A mistake that you can fix ends in one `Error:` line and a status that is not 0. In the output of `--json`, "
        "accuracies are unrounded fractions. Runs, models and datasets may be folders or [Hub names](hub.md#names). "
        "`hf-cot --version` gives the version. A task's or an analysis's true-or-false setting also has a `--no-` flag."
    )
    yield from _command(typer.main.get_command(make_app()), "hf-cot")


def training_flags() -> Iterator[str]:
    yield "# Training flags"
    yield (
        "These are the flags of `hf-cot train` and `recipes/sft_cot.py`, and the keywords of `hf_cot.train`. "
        "`hf-cot train --help-all` also lists those of transformers and TRL."
    )
    for title, group in (("Every run", arguments.ChainArguments), ("From scratch", arguments.ScratchArguments)):
        yield from (f"## {title}", _settings(settings_of(group), "--"))
    yield "## Defaults that differ from the libraries'"
    yield "From scratch they suit the demo's graph, and in fine-tuning they are those of the paper's appendix D.8."
    modes = [dict(arguments.SCRATCH_DEFAULTS), arguments.PRETRAINED_DEFAULTS]
    modes[0] |= {field.name: field.default for field in fields(arguments.ScratchArguments) if field.name in modes[1]}
    rows = ([f"`--{name}`", *(_value(mode.get(name)) for mode in modes)] for name in modes[0] | modes[1])
    yield _table(["flag", "from scratch", "with `--model_name_or_path`"], rows)
    for name, method in METHODS.all().items():
        yield from (f"## Method: {name}", _prose(inspect.getdoc(method) or ""))
        yield _settings(settings_of(method.Settings), "--")
        if method.refused_flags:
            yield _table(["refused", "because"], ([f"`--{flag}`", why] for flag, why in method.refused_flags.items()))


def sweep_file() -> Iterator[str]:
    yield "# The sweep file"
    yield _table(["section", "holds"], ([f"`{name}`", text] for name, text in SECTIONS.items()))
    yield "[The rules of sweeps](training.md#sweeps) say how names are looked up, and how a sweep resumes."
    yield from ("## The keys of slurm", _settings(settings_of(SlurmSettings), ""))


def _signature(name: str, value: Any) -> str:
    """Without annotations, which are in the source."""
    own = (each for each in inspect.signature(value).parameters.values() if each.name != "self")
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in own])}"


def _members(kind: type) -> Iterable[list[str]]:
    """Those that it describes itself, after what every plug-in has."""
    attributes, found = field_docstrings(kind), {}
    for base in [Plugin, kind] if Plugin in kind.__bases__ else [kind]:
        for name in inspect.get_annotations(base):
            found[name] = [f"`{name}`", attributes.get(name, "")]
        for name, member in vars(base).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                found[name] = [f"`{_signature(name, member)}`", member.__doc__ or ""]
    return [row for row in found.values() if row[1]]


def python() -> Iterator[str]:
    yield from ("# Python names", "Later releases keep these names working. Everything else is internal.")
    for module, names in STABLE.items():
        for name in names.split():
            value = getattr(import_module(module), name)
            yield f"## {module}.{name}"
            if inspect.isfunction(value):
                yield f"```text\n{_signature(name, value)}\n```"
            yield _prose(inspect.cleandoc(value.__doc__ or ""))
            if inspect.isclass(value):
                yield _table(["member", "meaning"], _members(value))
            if value is hf_cot.Task:
                yield "A task may also have any of these. `Task` has no default for them, so `super()` finds none."
                own = (kind for kind in vars(task_protocols).values() if Protocol in getattr(kind, "__bases__", ()))
                yield _table(["optional member", "meaning"], (row for kind in own for row in _members(kind)))


def limits() -> Iterator[str]:
    yield from ("# Limits", "Input past one of these is refused before any long work starts.")
    places = (place.rpartition(".") for place in _LIMITS.values())
    values = (getattr(import_module(f"hf_cot.{module}"), name) for module, _, name in places)
    yield _table(["of", "at most"], ([what, f"{value:,}"] for what, value in zip(_LIMITS, values, strict=True)))


def pages() -> dict[Path, str]:
    note = "<!-- Made from the code by `make docs`. Edit the code, not this page. -->"
    return {
        FOLDER / f"{page.__name__.replace('_', '-')}.md": "\n\n".join([*filter(None, page()), note]) + "\n"
        for page in (commands, training_flags, sweep_file, python, limits)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        write_text(path, text)
