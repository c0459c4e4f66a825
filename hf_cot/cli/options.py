"""Options that several commands share, and those that come from a dataclass of settings."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING
from inspect import Parameter, Signature, signature
from types import GenericAlias
from typing import Annotated, Any, Literal

import typer

from hf_cot.plugins.plugin import Plugin
from hf_cot.plugins.settings import Setting

Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what hf_cot wrote to this folder before.")]
TrustRemoteCode = Annotated[bool, typer.Option("--trust-remote-code", help="Run code that comes with the model.")]


def _parameter(setting: Setting) -> Parameter:
    flag, default = setting.name.replace("_", "-"), setting.default
    kind: Any = Literal[setting.choices] if setting.choices and setting.kind is str else setting.kind
    if setting.container:
        kind = GenericAlias(list, setting.kind)
    if default is MISSING or setting.container:
        default = Parameter.empty if default is MISSING else list(default or ()) or None
    option = typer.Option(f"--{flag}/--no-{flag}" if setting.kind is bool else f"--{flag}", help=setting.help)
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def with_flags(command: Callable[..., None], settings: Mapping[str, Setting], plugin: Plugin | None = None) -> Any:
    """The command, with a flag for each setting in place of its `**settings`, and the plug-in's own help."""
    own = [each for each in signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
    first, last = ([each for each in own if (each.kind is each.KEYWORD_ONLY) == after] for after in (False, True))
    parameters = [*first, *map(_parameter, settings.values()), *last]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = (plugin and type(plugin).__doc__) or command.__doc__
    return command
