"""What a task, a method and an analysis have in common."""

from abc import ABC
from dataclasses import dataclass
from typing import Any

from hf_cot.core.hub.local_paths import source_label
from hf_cot.plugins.settings import as_record


@dataclass(frozen=True)
class NoSettings:
    pass


class Plugin(ABC):
    """The first line of a subclass's docstring is its command's help."""

    name: str

    Settings: Any = NoSettings
    """A dataclass. Each field is a keyword, a flag and a sweep's key, and the docstring under it is its help."""

    source_settings: tuple[str, ...] = ()
    """The settings that name files, folders or Hub ids. Records keep only the last part of a local path."""

    def can(self, method: str) -> bool:
        """Whether it has its own version of one of the optional methods."""
        kind = next(owner for owner in type(self).__mro__ if Plugin in owner.__bases__)
        return getattr(type(self), method, None) is not getattr(kind, method, None)

    def recorded(self, settings: Any) -> dict[str, Any]:
        """The settings that decide the result, as JSON."""
        values = as_record(settings)
        return values | {name: source_label(values[name]) for name in self.source_settings if values[name]}
