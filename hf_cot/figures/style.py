"""The one style: colours, the names and order of splits, and the width that suits a column of a paper."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes

# Okabe and Ito's colours, which readers with colour blindness can tell apart, without their second blue.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, BLACK = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000"
GREY = "#808080"
DASHES = ("-", "--", ":", "-.")
# By its dashes, the marker of a line. Where it is a single point, only the marker tells it from others of its colour.
MARKERS = dict(zip(DASHES, "os^D", strict=True))
# In inches. Shrunk to a column of 3.3, text of ten points still has eight.
WIDTH = 4.2
# For several panels, across both columns.
PAGE_WIDTH = 6.8
# Starts the name of an ID or an OOD test, such as `test_ood` or `test_ood_sums`.
ID_OR_OOD = re.compile(r"test_(?:id|ood)(?![a-z0-9])")

# In the order of every legend. Tests are solid, and what was trained on is not.
_SPLITS: dict[str, tuple[str, dict[str, Any]]] = {
    "test_id": ("ID test", {"color": BLUE, "linewidth": 2.2}),
    "test_ood": ("OOD test", {"color": VERMILION, "linewidth": 2.2}),
    "test_mixed": ("mixed test", {"color": GREEN}),
    "train_sample": ("training questions", {"color": BLACK, "linestyle": "--"}),
    "atomic_id": ("ID facts", {"color": GREY, "linestyle": ":"}),
    "atomic_ood": ("OOD facts", {"color": PURPLE, "linestyle": ":"}),
}
_SPLIT = re.compile(rf"\b({'|'.join(_SPLITS)}|test(?=_))(?:_([a-z0-9_]+?))??(?:_(\d+)([a-z]+))?\b")
# The name of a setting, before its value.
_SETTING = re.compile(r"(?:^|(?<=, ))[a-z]+(?:_[a-z]+)+(?= )")
_REASONING = {"cot": "with CoT", "direct": "without CoT"}


def readable(text: str) -> str:
    """A label or a title, with words in place of the names of splits: `test_id_3hop` is `ID test, 3 hops`."""

    def words(found: re.Match[str]) -> str:
        split, name, size, unit = found.groups()
        parts = _SPLITS[split][0] if split in _SPLITS else split, name, size and f"{size} {unit}{'s' * (size != '1')}"
        return ", ".join(filter(None, parts))

    text = _SETTING.sub(lambda found: found[0].replace("_", " "), _SPLIT.sub(words, text))
    return ", ".join(_REASONING.get(part, part) for part in text.split(", "))


def in_order(splits: Iterable[str]) -> list[str]:
    """Other splits come after the usual tests. Those of one kind keep their order."""

    def place(split: str) -> float:
        return next((at for at, usual in enumerate(_SPLITS) if split.startswith(usual)), 2.5)

    return sorted(splits, key=place)


def line_looks() -> Iterator[dict[str, Any]]:
    colours = BLUE, VERMILION, GREEN, PURPLE, ORANGE, BLACK
    return cycle({"color": colour, "linestyle": dashes} for dashes in DASHES for colour in colours)


def split_looks(splits: Iterable[str]) -> dict[str, dict[str, Any]]:
    """In order. A usual split has the same colour in every figure, and each of its sizes or parts has other dashes.

    Where the dashes are too few for its parts, they get colours of their own.
    """
    usual = {
        split: next((name for name in _SPLITS if f"{split}_".startswith(f"{name}_")), split)
        for split in in_order(splits)
    }
    counts = Counter(usual.values())
    kinds = {split: kind if counts[kind] <= len(DASHES) else split for split, kind in usual.items()}
    taken = {_SPLITS[kind][1]["color"] for kind in kinds.values() if kind in _SPLITS}
    spare = (look for look in line_looks() if look["color"] not in taken)
    looks = {}
    for split, kind in kinds.items():
        alike = [other for other in kinds if kinds[other] == kind]
        dashes = {"linestyle": DASHES[alike.index(split) % len(DASHES)]} if alike[1:] else {}
        looks[split] = _SPLITS[kind][1] | dashes if kind in _SPLITS else next(spare)
    return looks


def ordered_colours(count: int) -> list[Any]:
    """From dark to light, for values that have an order."""
    return [colormaps["viridis"](0.8 * index / max(1, count - 1)) for index in range(count)]


def plain_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
