"""Circuits in the manner of Figure 2: tokens across, layers up, a panel for each stage."""

import re
import textwrap
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from hf_cot.report.curves import add_labels, draw_seeds
from hf_cot.report.saving import save_figure
from hf_cot.saved_analyses import saving

_BLUE, _ORANGE, _GREY = "#0B5394", "#B84A00", "#9A9A9A"
_NODES: dict[str, dict[str, Any]] = {
    "kept": {"marker": "o", "markersize": 13, "color": _BLUE},
    "pruned": {"marker": "o", "markersize": 7, "color": _GREY, "markerfacecolor": "white"},
    "unclear": {"marker": "o", "markersize": 10, "color": _BLUE, "fillstyle": "left", "markerfacecoloralt": "white"},
    "no donor": {"marker": "x", "markersize": 8, "color": "black"},
}
# A node is labelled with the part of the chain that is its top token in at least this share of the examples.
READ_OUT_SHARE = 0.5
_MOST_CHECKPOINTS = 5


def _label(name: str) -> str:
    """e2 with a subscript, and a copy with a prime. Any other piece is a fixed word, such as the prompt's end."""
    part = re.fullmatch(r"([er])(\d+)('?)", name)
    return f"${part[1]}{part[3]}_{{{part[2]}}}$" if part else name.replace("$", r"\$")


def _arrow_width(strength: float) -> float:
    return 0.4 + 3.2 * strength


def _draw_stage(axes: Axes, stage: dict[str, Any], layers: list[int]) -> None:
    pieces = stage["pieces"]
    axes.set(xlim=(-0.45, max(len(pieces), 1) - 0.2), ylim=(-0.3, len(layers) - 0.6))
    axes.set_xticks(range(len(pieces)), map(_label, pieces), fontsize=13)
    axes.set_yticks(range(len(layers)), map(str, layers))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if not stage["nodes"]:
        text = textwrap.fill(f"No circuit: {stage['reason']}.", 22)
        axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="#444444")
        return

    def place(layer: int, piece: str) -> tuple[int, int]:
        return pieces.index(piece), layers.index(layer)

    for connection in stage["connections"]:
        if connection["status"] == "kept":
            ends, width = (place(*connection["from"]), place(*connection["to"])), _arrow_width(connection["strength"])
            look: dict[str, Any] = {
                "arrowstyle": "-|>",
                "mutation_scale": 11,
                "shrinkA": 8,
                "shrinkB": 8,
                "color": _BLUE,
            }
            axes.add_patch(FancyArrowPatch(*ends, linewidth=width, alpha=0.8, joinstyle="miter", **look))
    for node in stage["nodes"]:
        point = place(node["layer"], node["at"])
        axes.plot(*point, linestyle="", zorder=3, **_NODES[node["status"]])
        shares = {part: by_layer[node["layer"]] for part, by_layer in stage["lens"][node["at"]].items()}
        part = max(shares, key=lambda name: shares[name])
        if node["layer"] and shares[part] >= READ_OUT_SHARE:  # at layer 0 the lens reads the token itself
            backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 0.8}
            text = f"{_label(part)} {shares[part]:.0%}"
            axes.annotate(text, point, (8, -11), textcoords="offset points", color=_ORANGE, fontsize=9, bbox=backing)


def _stage_title(number: int, stage: dict[str, Any]) -> str:
    accuracy = stage["accuracy"]["share"]
    return f"Stage {number}: writes {_label(stage['target'])}" + ("" if accuracy is None else f", {accuracy:.1%} right")


def _legend(figure: Figure, stages: list[dict[str, Any]], threshold: float, columns: int) -> None:
    present = {node["status"] for stage in stages for node in stage["nodes"]}
    words = {"kept": f"kept: flips over {threshold:.0%}"}
    handles = [
        Line2D([], [], linestyle="", label=words.get(name, name), **look)
        for name, look in _NODES.items()
        if name in present
    ]
    if present:
        for strength in (0.3, 1.0):
            width = _arrow_width(strength)
            handles.append(Line2D([], [], color=_BLUE, linewidth=width, label=f"connection flips {strength:.0%}"))
        handles.append(Line2D([], [], linestyle="", marker="$e$", color=_ORANGE, label="top token of the lens"))
        figure.legend(
            handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize=9, markerscale=0.8
        )


def circuit_figure(record: dict[str, Any], split: str) -> Figure:
    stages, layers = record["splits"][split], record["layers"]
    widths = [max(len(stage["pieces"]), 3) for stage in stages]
    size = max(4.6, 0.95 * sum(widths) + 0.8), 1.7 + max(2.4, 0.62 * len(layers))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(
        1, len(stages), width_ratios=widths, squeeze=False, sharey=True, gridspec_kw={"wspace": 0.1}
    )[0]
    for number, (axes, stage) in enumerate(zip(panels, stages, strict=True), 1):
        _draw_stage(axes, stage, layers)
        axes.set_title(_stage_title(number, stage), fontsize=11)
    panels[0].set_ylabel("layer")
    trained = "with CoT" if record["reasoning"] == "cot" else "without CoT"
    figure.suptitle(f"{split}, {trained}, step {record['step']:,}", parse_math=False)
    _legend(figure, stages, record["settings"]["threshold"], 2 if len(stages) == 1 else 3)
    return figure


def save_circuits(record: dict[str, Any], folder: Path) -> list[Path]:
    """The record, and a picture for each split."""
    with saving(folder, "circuit", record) as staged:
        figures = [save_figure(circuit_figure(record, split), staged, f"circuit-{split}") for split in record["splits"]]
    return [folder / path.name for path in figures]


def bridge_figure(records: list[dict[str, Any]], title: str) -> Figure | None:
    """How often the first bridge is the lens's top token, by layer, at the first and last piece that can know it."""
    figure = Figure(figsize=(5, 3.8), layout="constrained")
    axes, lines = figure.subplots(), {}
    for split, colour in (("test_id", "#0072B2"), ("test_ood", "#D55E00")):
        stages = [record["splits"][split][0] for record in records if split in record["splits"]]
        places = [found["at"] for stage in stages for found in stage["bridges"] if found["bridge"] == "e2"]
        for at, dashes in {places[0]: "--", places[-1]: "-"}.items() if places else ():
            seeds = [dict(enumerate(stage["lens"][at]["e2"])) for stage in stages]
            lines[f"{split}, at {at}"] = draw_seeds(axes, seeds, color=colour, linestyle=dashes, marker=".")
    if not lines:
        return None
    axes.axhline(records[0]["settings"]["resolved_share"], color=_GREY, linewidth=0.8, linestyle=":")
    axes.set(
        xlabel="layer", ylabel="share with $e_2$ as the top token", ylim=(-0.02, 1.02), xticks=records[0]["layers"]
    )
    add_labels(figure, lines, title, columns=2)
    return figure


def formation_figure(records: list[dict[str, Any]], split: str) -> Figure:
    """Checkpoints across and stages down, under each stage's accuracy at every checkpoint."""
    shown = min(len(records), _MOST_CHECKPOINTS)
    chosen = [records[round(index * (len(records) - 1) / (shown - 1))] for index in range(shown)]
    count, layers = len(records[0]["splits"][split]), records[0]["layers"]
    height = max(2.2, 0.5 * len(layers))
    width = 0.5 + 0.95 * max(3, *(len(stage["pieces"]) for record in records for stage in record["splits"][split]))
    figure = Figure(figsize=(max(7, width * shown), 2.6 + height * count), layout="constrained")
    grid = figure.add_gridspec(count + 1, shown, height_ratios=[1.5, *[height] * count])
    curves = figure.add_subplot(grid[0, :])
    for index in range(count):
        accuracies = [record["splits"][split][index]["accuracy"]["share"] for record in records]
        curves.plot([record["step"] for record in records], accuracies, marker="o", label=f"stage {index + 1}")
        for column, record in enumerate(chosen):
            axes = figure.add_subplot(grid[index + 1, column])
            _draw_stage(axes, record["splits"][split][index], layers)
            axes.set_title(f"step {record['step']:,}, stage {index + 1}", fontsize=10)
            axes.set_ylabel("" if column else "layer")
    curves.set(xlabel="training step", ylabel="accuracy", ylim=(-0.08, 1.08))
    curves.spines[["top", "right"]].set_visible(False)
    curves.legend(frameon=False, loc="lower right")
    figure.suptitle(f"How the circuit forms on {split}", parse_math=False)
    stages = [stage for record in chosen for stage in record["splits"][split]]
    _legend(figure, stages, records[0]["settings"]["threshold"], 3 if shown < 4 else 7)
    return figure
