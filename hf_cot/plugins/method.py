"""What a training method has to say."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.plugin import Plugin
from hf_cot.plugins.settings import settings_of
from hf_cot.plugins.task import Reasoning

DEFAULT_METHOD = "sft"


class Method(Plugin):
    """A way to train a model on chains. Only `trainer` is needed. Its settings become flags of the recipe."""

    special_flags: tuple[str, ...] = ()
    """The flags that its trainer honours and a plain `MethodTrainer` does not, such as `packing`."""

    ignored_flags: tuple[str, ...] = ()
    """The flags that a plain `MethodTrainer` honours and its trainer does not. A run that gives one is refused."""

    refused_flags: Mapping[str, str] = {}
    """Flags that users know from the library that it rests on, each with the reason that it has no such setting."""

    is_supervised: bool = True
    """Whether it trains on the dataset's completions. If not, a thinking model keeps its room to think."""

    model_settings: tuple[str, ...] = ()
    """Its settings that say what the model is. A run that starts from one of this method takes them as defaults."""

    @abstractmethod
    def trainer(self, config: Any, data: Any, settings: Any) -> Any:
        """A `MethodTrainer`, from the run's flags and its rows."""

    def run_settings(self) -> list[str]:
        """Its settings that are declared with `names_run`."""
        return [name for name, each in settings_of(self.Settings).items() if each.rules.names_run]

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults for the recipe's flags and its own, from those that were given."""
        return {}

    def check(self, flags: Mapping[str, Any], settings: Any) -> None:
        """Raise an HfCotError for flags that it cannot work with. This comes before any work, also in a sweep."""

    def reads_steps(self, settings: Any) -> bool:
        """Whether a CoT run learns from the dataset's steps. If it does, rows that have none are refused."""
        return True

    def writes(self, reasoning: Reasoning) -> Reasoning:
        """How the model is asked and judged, after training with this `--reasoning`."""
        return reasoning

    def runner(self, model: Any, tokenizer: Any, state: dict[str, Any]) -> Any:
        """For a model that does not run as stock transformers runs it: the `Runner` that saved this `state`."""
        raise HfCotError(f"The {self.name} method saved a runner, but has no `runner` method. Give it one.")
