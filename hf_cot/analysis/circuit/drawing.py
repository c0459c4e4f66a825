"""Circuits in the manner of Figure 2: tokens across, layers up, a panel for each stage."""

import re
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from hf_cot.core.errors import require
from hf_cot.figures.curves import add_labels, draw_seeds

_BLUE, _ORANGE, _GREY, _GREEN = "#0B5394", "#B84A00", "#9A9A9A", "#009E73"
_NODES: dict[str, dict[str, Any]] = {
    "kept": {"marker": "o", "markersize": 13, "color": _BLUE},
    "pruned": {"marker": "o", "markersize": 7, "color": _GREY, "markerfacecolor": "white"},
    "unclear": {"marker": "o", "markersize": 10, "color": _BLUE, "fillstyle": "left", "markerfacecoloralt": "white"},
    "no donor": {"marker": "x", "markersize": 8, "color": "black"},
}
_ARROW: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 11, "shrinkA": 8, "shrinkB": 8}
_FED_BACK: dict[str, Any] = {"color": _GREEN, "linestyle": (0, (2, 1))}
# A node is labelled with the part of the chain that is its top token in at least this share of the examples.
READ_OUT_SHARE = 0.5
_MOST_CHECKPOINTS = 5
_MOST_STAGES = 6
# Stages stand side by side up to so many pieces, and then start another row.
_ROW_PIECES = 16


def _label(name: str) -> str:
    """e2 with a subscript, and a copy with a prime. Any other piece is a fixed word, such as the prompt's end."""
    part = re.fullmatch(r"([eqrsz])(\d+)('?)", name)
    return f"${part[1]}{part[3]}_{{{part[2]}}}$" if part else name.replace("$", r"\$")


def _arrow_width(strength: float) -> float:
    return 0.4 + 3.2 * strength


def _width(stage: dict[str, Any]) -> int:
    return max(len(stage["pieces"]), 3)


def _evenly(count: int, most: int) -> list[int]:
    return list(range(count)) if count <= most else [round(at * (count - 1) / (most - 1)) for at in range(most)]


def _frame(axes: Axes, width: float, rows: int, layers: list[int]) -> None:
    axes.set(
        xlim=(-0.8, width - 0.2), ylim=(-(rows - 1) * (len(layers) + 1.2) - 0.9, len(layers) - 0.1), ylabel="layer"
    )
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _draw_stage(axes: Axes, stage: dict[str, Any], layers: list[int], title: str, left: float, bottom: float) -> None:
    """With its first piece at `left` and its layer 0 at `bottom`."""
    pieces, middle = stage["pieces"], left + (_width(stage) - 1) / 2
    axes.text(middle, bottom + len(layers) - 0.55, title, ha="center", va="bottom", fontsize=11)
    for index, piece in enumerate(pieces):
        axes.text(
            left + index,
            bottom - 0.4,
            _label(piece),
            ha="center",
            va="top",
            fontsize=13 if piece[-1:].isdigit() or piece.endswith("'") else 10,
        )
    for index, layer in enumerate(layers):
        axes.text(left - 0.5, bottom + index, str(layer), ha="right", va="center", color="#444444")
    if not stage["nodes"]:
        text = textwrap.fill(f"No circuit: {stage['reason']}.", 22)
        axes.text(middle, bottom + (len(layers) - 1) / 2, text, ha="center", va="center", color="#444444")

    def place(layer: int, piece: str) -> tuple[float, float]:
        return left + pieces.index(piece), bottom + layers.index(layer)

    for connection in stage["connections"]:
        if connection["status"] == "kept":
            ends, width = (place(*connection["from"]), place(*connection["to"])), _arrow_width(connection["strength"])
            fed_back = ends[1][1] < ends[0][1]  # from the top of the model to a latent's input
            look = _ARROW | (_FED_BACK if fed_back else {"color": _BLUE})
            axes.add_patch(FancyArrowPatch(*ends, linewidth=width, alpha=0.8, joinstyle="miter", **look))
    for node in stage["nodes"]:
        point = place(node["layer"], node["at"])
        axes.plot(*point, linestyle="", zorder=3, **_NODES[node["status"]])
        shares = {part: by_layer[node["layer"]] for part, by_layer in stage["lens"][node["at"]].items()}
        part = max(shares, key=lambda name: shares[name], default="")
        if part and node["layer"] and shares[part] >= READ_OUT_SHARE:  # at layer 0 the lens reads the token itself
            backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 0.8}
            text = f"{_label(part)} {shares[part]:.0%}"
            axes.annotate(text, point, (8, -11), textcoords="offset points", color=_ORANGE, fontsize=9, bbox=backing)


def _stage_title(number: int, stage: dict[str, Any]) -> str:
    accuracy = stage["accuracy"]["share"]
    return f"Stage {number}: writes {_label(stage['target'])}" + ("" if accuracy is None else f", {accuracy:.1%} right")


def _legend(owner: Any, stages: list[dict[str, Any]], threshold: float, **place: Any) -> None:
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
        if any(each["to"][0] == 0 and each["status"] == "kept" for stage in stages for each in stage["connections"]):
            handles.append(Line2D([], [], linewidth=2, label="fed back to a latent $z$", **_FED_BACK))
        handles.append(Line2D([], [], linestyle="", marker="$e$", color=_ORANGE, label="top token of the lens"))
        owner.legend(handles=handles, frameon=False, fontsize=9, markerscale=0.8, **place)


def _layout(record: dict[str, Any], split: str | None) -> tuple[str, dict[int, tuple[float, int]], float]:
    """The split, by default the last; the left edge and the row of each stage that is shown; and the whole width."""
    split = split or list(record["splits"])[-1]
    require(split in record["splits"], f"No split {split!r} was traced. Choose from {', '.join(record['splits'])}.")
    stages, places, left, row, widest = record["splits"][split], {}, 0.0, 0, 0.0
    for index in _evenly(len(stages), _MOST_STAGES):
        if left and left + _width(stages[index]) > _ROW_PIECES:
            left, row = 0, row + 1
        places[index], widest = (left, row), max(widest, left + _width(stages[index]))
        left += _width(stages[index]) + 0.8
    return split, places, widest


def circuit_size(record: dict[str, Any], split: str | None = None) -> tuple[float, float]:
    _, places, width = _layout(record, split)
    rows = 1 + max(row for _, row in places.values())
    return max(4.6, 0.9 * width + 0.8), 1.2 + rows * max(2.9, 0.62 * len(record["layers"]) + 0.8)


def draw_circuit(axes: Axes, record: dict[str, Any], split: str | None = None) -> None:
    split, places, width = _layout(record, split)
    stages, layers = record["splits"][split], record["layers"]
    for index, (left, row) in places.items():
        _draw_stage(
            axes, stages[index], layers, _stage_title(index + 1, stages[index]), left, -row * (len(layers) + 1.2)
        )
    _frame(axes, width, 1 + row, layers)
    trained = record.get("method") or ("with CoT" if record["reasoning"] == "cot" else "without CoT")
    some = f", {len(places)} of {len(stages)} stages" if len(places) < len(stages) else ""
    axes.set_title(f"{split}, {trained}, step {record['step']:,}{some}", parse_math=False)
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2 if width < 6 else 3}
    _legend(axes, [stages[index] for index in places], record["settings"]["threshold"], **below)


def bridge_figure(records: list[dict[str, Any]], title: str) -> Figure | None:
    """How often the first bridge is the lens's top token, by layer, at the first and last piece that can know it."""
    figure = Figure(figsize=(5, 3.8), layout="constrained")
    axes, lines, bridge = figure.subplots(), {}, ""
    for split, colour in (("test_id", "#0072B2"), ("test_ood", "#D55E00")):
        stages = [record["splits"][split][0] for record in records if split in record["splits"]]
        sought = [found for stage in stages for found in stage["bridges"]]
        bridge = sought[0]["bridge"] if sought else bridge
        places = [found["at"] for found in sought if found["bridge"] == bridge]
        for at, dashes in {places[0]: "--", places[-1]: "-"}.items() if places else ():
            seeds = [dict(enumerate(stage["lens"][at][bridge])) for stage in stages]
            lines[f"{split}, at {at}"] = draw_seeds(axes, seeds, color=colour, linestyle=dashes, marker=".")
    if not lines:
        return None
    axes.axhline(records[0]["settings"]["resolved_share"], color=_GREY, linewidth=0.8, linestyle=":")
    axes.set(xlabel="layer", ylabel=f"share with {_label(bridge)} as the top token", ylim=(-0.02, 1.02))
    axes.set_xticks(records[0]["layers"])
    add_labels(figure, lines, title, columns=2)
    return figure


def formation_figure(records: list[dict[str, Any]], split: str) -> Figure:
    """Checkpoints across and stages down, under each stage's accuracy at every checkpoint."""
    chosen, layers = [records[index] for index in _evenly(len(records), _MOST_CHECKPOINTS)], records[0]["layers"]
    indices, height = _evenly(len(records[0]["splits"][split]), _MOST_STAGES), max(2.7, 0.5 * len(layers) + 0.6)
    stages = [record["splits"][split][index] for record in chosen for index in indices]
    width = max(map(_width, stages))
    figure = Figure(
        figsize=(max(7, (0.5 + 0.9 * width) * len(chosen)), 2.6 + height * len(indices)), layout="constrained"
    )
    grid = figure.add_gridspec(len(indices) + 1, len(chosen), height_ratios=[1.5, *[height] * len(indices)])
    curves = figure.add_subplot(grid[0, :])
    for row, index in enumerate(indices, 1):
        accuracies = [record["splits"][split][index]["accuracy"]["share"] for record in records]
        curves.plot([record["step"] for record in records], accuracies, marker="o", label=f"stage {index + 1}")
        for column, record in enumerate(chosen):
            axes = figure.add_subplot(grid[row, column])
            _draw_stage(
                axes, record["splits"][split][index], layers, f"step {record['step']:,}, stage {index + 1}", 0, 0
            )
            _frame(axes, width, 1, layers)
    curves.set(xlabel="training step", ylabel="accuracy", ylim=(-0.08, 1.08))
    curves.spines[["top", "right"]].set_visible(False)
    curves.legend(frameon=False, loc="lower right")
    figure.suptitle(f"How the circuit forms on {split}", parse_math=False)
    columns = 3 if len(chosen) < 4 else 7
    _legend(figure, stages, records[0]["settings"]["threshold"], loc="outside lower center", ncols=columns)
    return figure
