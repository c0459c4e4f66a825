"""Every command: the fixed ones, and one for each task and analysis."""

import inspect
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from hf_cot.cli.analyses import analysis_command
from hf_cot.cli.building import build_command
from hf_cot.cli.compare import compare
from hf_cot.cli.demo import demo
from hf_cot.cli.evaluate import evaluate
from hf_cot.cli.label import label
from hf_cot.cli.lens import lens
from hf_cot.cli.merge import merge
from hf_cot.cli.mix import mix
from hf_cot.cli.push import push
from hf_cot.cli.show import show
from hf_cot.cli.studies import report, sweep
from hf_cot.cli.train import train
from hf_cot.core.errors import HfCotError, require
from hf_cot.plugins.builds import builders
from hf_cot.plugins.registry import ANALYSES, TASKS
from hf_cot.plugins.task_protocols import HasCommands


class _Command(TyperCommand):
    """Refuses a flag that takes one value and is given twice. The parser would keep the last without a word."""

    def parse_args(self, context: Any, words: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(context).parse_args(list(words))[2]
        for flag, count in Counter(given).items():
            if count > 1 and not (flag.multiple or flag.is_flag):
                raise HfCotError(f"{flag.opts[0]} is given {count} times, and takes one value. Keep one.")
        return super().parse_args(context, words)


class _DataCommands(TyperGroup):
    def resolve_command(self, context: Any, words: list[str]) -> Any:
        if not words[0].startswith("-") and words[0] not in self.commands:
            raise TASKS.unknown(words[0], list(self.commands))
        return super().resolve_command(context, words)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"hf-cot {version('hf_cot')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Study chain-of-thought training: build datasets, train with and without CoT, evaluate, and explain."""


def _add(app: typer.Typer, command: Callable[..., None], **options: Any) -> None:
    taken = {each.name for each in app.registered_commands} | {"data"}
    require(command.__name__ not in taken, f"hf-cot has a command `{command.__name__}`. Rename that of the plug-in.")
    summary = " ".join(inspect.cleandoc(command.__doc__ or "").partition("\n\n")[0].split())
    app.command(command.__name__, cls=_Command, short_help=summary, **options)(command)


def make_app() -> typer.Typer:
    plain: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    app = typer.Typer(callback=_root, add_completion=False, pretty_exceptions_enable=False, **plain)
    data = typer.Typer(cls=_DataCommands, help="Build a dataset, or look at one.", **plain)
    app.add_typer(data, name="data")
    command: Any
    for command in (*(build_command(*each) for each in builders().items()), mix, label, show):
        _add(data, command)
    _add(app, demo)
    _add(app, train, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
    of_tasks = (
        command for task in TASKS.all().values() if isinstance(task, HasCommands) for command in task.commands()
    )
    analyses = map(analysis_command, ANALYSES.all().values())
    for command in (evaluate, compare, *of_tasks, sweep, report, merge, push, lens, *analyses):
        _add(app, command)
    return app
