"""Which cell of a grid each arm is set against."""

from collections.abc import Mapping, Sequence

from hf_cot.core.blocks import distinct
from hf_cot.core.errors import require

# A cell's value on each axis that it is on. A baseline is such a place, on some of the axes.
Place = dict[str, str]


def _axis(name: str, places: Sequence[Place]) -> str:
    axes = distinct(axis for place in places for axis in place)
    alike = [axis for axis in axes if axis.replace("-", "_") == name.replace("-", "_")]
    require(alike, f"The baseline names `{name}`, which is no axis. The axes are {', '.join(axes) or 'none'}.")
    return alike[0]


def _worded(word: str, places: Sequence[Place]) -> tuple[str, str]:
    """A variant's name, a value that one axis has, or AXIS=VALUE."""
    axes = distinct(axis for place in places for axis, value in place.items() if value == word)
    if not axes and "=" in word:
        name, _, value = word.partition("=")
        return name, value
    values = distinct(value for place in places for value in place.values())
    require(axes, f"The baseline `{word}` is no variant, and no value in the grid. Choose from {', '.join(values)}.")
    axes = ["variant"] if "variant" in axes else axes
    require(not axes[1:], f"The baseline `{word}` is a value of {' and of '.join(axes)}. Write {axes[0]}={word}.")
    return axes[0], word


def named_baseline(given: Sequence[str] | Mapping[str, str], places: Sequence[Place]) -> Place:
    """From what a user typed: words, or values by axis."""
    require(len(places) > 1, "A baseline needs another arm to be set against it. Add one, or leave the baseline out.")
    pairs = list(given.items()) if isinstance(given, Mapping) else [_worded(word, places) for word in given]
    baseline = {_axis(name, places): value for name, value in pairs}
    require(len(baseline) == len(pairs), "The baseline has two values on one axis. Keep one.")
    for axis, value in baseline.items():
        values = distinct(place[axis] for place in places if axis in place)
        require(value in values, f"The baseline's {axis} is {value}, and no arm's is. Choose from {', '.join(values)}.")
    require(any(is_baseline(place, baseline) for place in places), "No arm has all the values of the baseline. Fix it.")
    return baseline


def is_baseline(place: Place, baseline: Place) -> bool:
    return baseline.items() <= place.items()


def baseline_for(arm: Place, baseline: Place, places: Sequence[Place]) -> Place | None:
    """The cell that has the baseline's values, and the arm's on every other axis that it is on."""
    wanted = (arm | baseline).items()
    return next((place for place in places if is_baseline(place, baseline) and place.items() <= wanted), None)
