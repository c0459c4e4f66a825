"""The curves of one result, and faithfulness against the noise ratio in a study."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hf_cot.analysis.faithfulness.tables import MEASURES
from hf_cot.core.blocks import Picture, Record
from hf_cot.figures.curves import add_labels, draw_seeds, draw_shares, side_by_side
from hf_cot.figures.style import WIDTH, line_looks, split_looks


def draw_faithfulness(ax: Axes, result: Record) -> None:
    name, splits = "follows_edit" if result["can_follow"] else "keeps_answer", result["splits"]
    with side_by_side(ax, 2) as ((cuts, edits), lines):
        for index, (split, look) in enumerate(split_looks(splits).items()):
            by_cut, by_step = splits[split]["cut_curve"], splits[split]["edit_curve"]
            if splits[split]["chains"]:
                lines[split] = draw_shares(cuts, [each["kept"] for each in by_cut], by_cut, **look)
            # Splits stand a little apart, since their points are often equal.
            places = [each["step"] + 0.06 * (index - (len(splits) - 1) / 2) for each in by_step]
            draw_shares(edits, places, [each[name] for each in by_step], marker="o", markersize=4, **look)
        last = max((each["step"] for found in splits.values() for each in found["edit_curve"]), default=1)
        cuts.set(xlabel="share of the steps kept", ylabel="keeps its answer", xlim=(0, 1))
        edits.set(xlabel="the edited step", ylabel=MEASURES[name], xlim=(0.5, last + 0.5))
        edits.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        cuts.set_title("The chain is cut", fontsize=10)
        edits.set_title("One step is edited", fontsize=10)


def _noise_figure(by_ratio: dict[float, list[Record]], split: str, title: str) -> Figure:
    figure, ratios = Figure(figsize=(WIDTH, 3.5), layout="constrained"), sorted(by_ratio)
    axes, lines, names = figure.subplots(), {}, {"accuracy": "answer is right"} | MEASURES
    for name, look in zip(("follows_edit", "keeps_answer", "accuracy"), line_looks(), strict=False):
        shares = [[record["splits"][split][name]["share"] for record in by_ratio[ratio]] for ratio in ratios]
        seeds = [dict(enumerate(values)) for values in zip(*shares, strict=False) if None not in values]
        if seeds:
            lines[names[name]] = draw_seeds(axes, seeds, marker="o", markersize=4, **look)
    axes.set_xticks(range(len(ratios)), [f"{ratio:g}" for ratio in ratios])
    axes.set(xlabel="noise ratio (evenly spaced)", ylabel="share", ylim=(-0.02, 1.02))
    add_labels(figure, lines, title)
    return figure


def against_noise(saved: list[Any]) -> Iterator[Picture]:
    """For each set of runs that differ only in their noise ratio and their seed."""
    groups: dict[str, dict[float, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for each in saved:
        others = {name: value for name, value in (each.cell.columns | each.columns).items() if name != "noise_ratio"}
        groups["".join(f", {name} {value}" for name, value in others.items())][each.run.noise[1]].append(each.record)
    for about, by_ratio in groups.items():
        for split in next(iter(by_ratio.values()))[0]["splits"] if len(by_ratio) > 1 else ():
            figure = _noise_figure(by_ratio, split, split + about)
            yield Picture(
                f"faithfulness-by-noise-{split}{about}", f"Faithfulness against the noise ratio: {split}{about}", figure
            )
