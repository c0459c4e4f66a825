"""What an analysis has to say about a run, and the rows that its result becomes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hf_cot.core.blocks import Block, Passages, Record, Table, text_rows
from hf_cot.plugins.plugin import Plugin

# What every saved result has beside its own keys.
HEADER = ("format_version", "step", "reasoning", "dataset", "analysis")


def measured(split: str | None, measure: str, value: Any, **about: Any) -> Record:
    """One tidy row, of a number or of a share with its `n` and interval."""
    share = value if isinstance(value, dict) else {"share": value}
    ends = {key: share.get(key) for key in ("low", "high", "n")}
    return {"split": split, **about, "measure": measure, "value": share["share"], **ends}


def _numbers(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, int | float) or (isinstance(value, dict) and value.keys() == {"n", "share", "low", "high"}):
        yield path, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(inner, (*path, str(key)))


class Analysis(Plugin):
    """Explains a trained model. Only `compute` is needed. The other methods take what it gave, as it was saved."""

    title: str = ""
    """Of its section in a report. By default, its name."""

    takes_any_model: bool = False
    """Whether it also explains a model that is no run, on a dataset that is named with it."""

    output_settings: tuple[str, ...] = ()
    """The settings that name folders for it to write, beside its setting `overwrite`. A result records none of these.

    A sweep puts each folder inside that of the run, and lets it be replaced.
    """

    @abstractmethod
    def compute(self, run: Any, settings: Any) -> Record:
        """From a `Run`, anything that JSON can hold. What is about one split goes under `splits`, by its name.

        A pandas DataFrame under `frame` is saved apart, as a CSV file, and is what `to_frame` gives.
        """

    def recorded(self, settings: Any) -> Record:
        unrecorded = (*self.output_settings, "overwrite") if self.output_settings else ()
        return {name: value for name, value in super().recorded(settings).items() if name not in unrecorded}

    def own_rows(self, settings: Any) -> list[Record]:
        """For a model that is no run and has no dataset: the rows that its settings name, which then stand for one.

        They are chains of one task, each with its `task` and `style`.
        """
        return []

    def check(self, run: Any) -> None:
        """Raise an HfCotError for the record of a run that this could never explain. A sweep asks before it trains."""

    def applies_to(self, run: Any) -> bool:
        """Whether a sweep, whose grid may mix all kinds of run, should analyse this one."""
        return True

    def rows(self, result: Record) -> list[Record]:
        """Tidy rows, with `split`, `measure` and `value`. By default there is one for each number in the result."""
        rows = []
        for path, value in _numbers({key: value for key, value in result.items() if key not in HEADER}):
            split, path = (path[1], path[2:]) if path[0] == "splits" and path[1:] else (None, path)
            rows.append(measured(split, ".".join(path) or self.name, value))
        return rows

    def tables(self, result: Record) -> Iterable[Table | str]:
        """What the command prints and a report shows: tables, and notes that a reader must know."""
        yield Table(self.name, self.title or self.name, text_rows(self.rows(result)), labels=2)

    def passages(self, result: Record) -> Iterable[Passages]:
        """Texts that a report shows with their parts shaded."""
        return ()

    def draw(self, result: Record, ax: Any) -> None:
        """On matplotlib axes. Without it, `plot` draws the rows as bars, and no figure is saved."""

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        """In inches."""
        return 6, 4

    def figures(self, result: Record) -> dict[str, Record]:
        """The names of the figures to save, each with further keywords for `draw`."""
        return {self.name: {}} if self.can("draw") else {}

    def over_training(self, results: list[Record]) -> dict[str, Callable[[], Any]]:
        """Figures of several checkpoints' results: by name, a function that makes each."""
        return {}

    def summary(self, saved: list[Any]) -> Iterable[Block]:
        """What opens a report's section, such as means over seeds, from each `Saved` result of a study."""
        return ()

    def report(self, saved: list[Any]) -> Iterable[Block]:
        """A report's section, from each `Saved` result of a study. By default, their tables stacked, and figures."""
        return ()
