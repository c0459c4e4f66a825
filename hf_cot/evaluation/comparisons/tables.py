"""A comparison as rows of text, which are the same in a terminal and on a page."""

from collections.abc import Iterable

from hf_cot.core.blocks import Numbers, Record, Rows

_LEAST_SHOWN = 1e-4


def _p_text(p: float) -> str:
    return Numbers(f"<{_LEAST_SHOWN:.4f}" if p < _LEAST_SHOWN else f"{p:.4f}", {"": p})


def _cells(row: Record) -> list[str]:
    means = (Numbers(f"{row[side]:.3f}", {"": row[side]}) for side in ("first", "second"))
    difference = Numbers(f"{row['difference']:+.3f}", {"": row["difference"]})
    interval = Numbers(f"{row['low']:+.3f} to {row['high']:+.3f}", {"low": row["low"], "high": row["high"]})
    counts = f"{row['n']:,}", str(row["seeds"])
    return [row["split"], row["measure"], *means, difference, interval, _p_text(row["p"]), *counts]


def difference_table(differences: Iterable[Record], sides: tuple[str, str] = ("first", "second")) -> Rows:
    return [["split", "measure", *sides, "difference", "95% interval", "p", "n", "seeds"], *map(_cells, differences)]


def _crossings(sampled: Record, names: dict[str, str]) -> str:
    said = "; ".join(f"{names[each['ahead']]} leads from k = {each['k']:,}" for each in sampled["crossings"])
    return f"{said}{'' if sampled['crossing_is_shown'] else ' (within the intervals)'}" if said else "no"


def solved_table(sampled: Iterable[Record], sides: tuple[str, str] = ("first", "second")) -> Rows:
    names, counts = dict(zip(("first", "second"), sides, strict=True)), ("both", "only_first", "only_second", "neither")
    rows = [["split", "samples", "both", *(f"only {side}" for side in sides), "neither", "the curves cross"]]
    for each in sampled:
        rows.append([each["split"], *(f"{each[name]:,}" for name in ("samples", *counts)), _crossings(each, names)])
    return rows
