"""A sweep's `datasets`: those that it builds, mixes or finds under a name, to train on and to test on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.mixing import check_parts
from hf_cot.plugins.builds import MIX
from hf_cot.plugins.settings import Setting, nearest

# The key that says which of them a run trains on.
DATASET = "dataset"
# The key that has a teacher write the chains of a run's dataset.
LABEL = "label"
_WEIGHT = Setting("weight", float, (), None, None, "")


class Mix(NamedTuple):
    parts: list[str]
    weights: dict[str, float] | None


# The settings that build it, a folder or a Hub name, or a mixture of others.
Named = dict[str, Any] | str | Mix


def check_name(name: Any, named: Mapping[str, Named], place: str) -> None:
    require(
        isinstance(name, str) and name in named,
        f"`{place}` names {name!r:.60}, which is not in `datasets`. {nearest(str(name), named)}",
    )


def _mix(name: str, given: dict[str, Any]) -> Mix:
    parts = given[MIX]
    require(
        len(given) == 1 and isinstance(parts, list | dict),
        f"`datasets.{name}` must hold only `{MIX}: [NAME, NAME]` or, with weights, `{MIX}: {{NAME: 3, NAME: 1}}`.",
    )
    try:
        weights = {part: _WEIGHT.typed(text) for part, text in parts.items()} if isinstance(parts, dict) else None
        check_parts(list(parts), weights)
        require(len(set(parts)) == len(parts), "It names a part twice. Give that a weight.")
    except HfCotError as error:
        raise HfCotError(f"`datasets.{name}`: {error}") from None
    return Mix(list(parts), weights)


def read_named(section: dict[str, Any]) -> dict[str, Named]:
    named: dict[str, Named] = {}
    for name, given in section.items():
        require(
            isinstance(name, str) and isinstance(given, dict | str | None),
            f"`datasets.{name}` must hold the settings of a dataset, a `{MIX}`, or a folder or Hub id.",
        )
        named[name] = _mix(name, given) if isinstance(given, dict) and MIX in given else given or {}
    for name, mixed in named.items():
        for part in mixed.parts if isinstance(mixed, Mix) else ():
            check_name(part, named, f"datasets.{name}")
            require(not isinstance(named[part], Mix), f"`datasets.{name}` mixes the mixture {part}. Name its parts.")
    return named


def tested_names(file: Mapping[str, Any], named: Mapping[str, Named]) -> list[str]:
    """By default, every dataset that is no mixture."""
    names = file.get("test_on", [name for name, each in named.items() if not isinstance(each, Mix)])
    require(isinstance(names, list), "`test_on` must list names from `datasets`, as in [NAME, NAME].")
    for name in names:
        check_name(name, named, "test_on")
    return list(dict.fromkeys(names))
