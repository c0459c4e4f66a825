"""Heat maps of the logit lens and of patching, from the plain record that `LayerGrid.to_record` gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from hf_cot.core.errors import require
from hf_cot.figures.panels import colour_limit, paint
from hf_cot.figures.results import axes_for
from hf_cot.figures.style import VERMILION, WIDTH
from hf_cot.figures.text import as_typed, set_ticks

FORMAT_VERSION = 1
MOST_LABELLED_COLUMNS = 32
MOST_TICKS = 64

_PATCHED = {"residual": "the residual state", "attention": "attention outputs", "mlp": "MLP outputs"}


def heat_map(record: Mapping[str, Any], prompt: int = 0, ax: Axes | None = None) -> Figure:
    """One prompt of a record, with tokens across and layers up. A cell that does not exist is grey.

    The lens is coloured by the target's probability and labelled with each top token. Patching is coloured by the
    change in the target's log-probability from the unpatched run. Where the target has a rival, both show the logit
    difference in place of those.
    """
    require(record.get("format_version") == FORMAT_VERSION, "This record is of another format version. Upgrade hf_cot.")
    kind, prompts = record["kind"], record["prompts"]
    require(kind in ("lens", "back_patch", *_PATCHED), f"There is no heat map of {kind!r}. Upgrade hf_cot.")
    require(0 <= prompt < len(prompts), f"There is no prompt {prompt}. Choose from 0 to {len(prompts) - 1}.")
    entry = prompts[prompt]
    logprob = np.array(entry["logprob"], dtype=float)
    logprob[np.isnan(logprob) & ~np.isnan(np.array(entry["rank"], dtype=float))] = -np.inf
    rows, columns = logprob.shape

    labelled = kind == "lens" and columns <= MOST_LABELLED_COLUMNS
    width = max(WIDTH, 1.5 + min(columns, MOST_TICKS) * (_cell_width(entry) if labelled else 0.25))
    figure, axes = axes_for(ax, (width, max(2.6, 1.5 + 0.22 * rows) + 0.8 * ("donor_tokens" in entry)))
    has_rival = "rival" in entry
    measure = "logit difference" if has_rival else "log-probability (nats)"
    values = np.array(entry["logit_diff"], dtype=float) if has_rival else logprob
    if kind == "lens":
        title, scale = (
            "Logit lens: top tokens" if labelled else "Logit lens",
            measure if has_rival else "probability of the target",
        )
        image = _paint_signed(axes, values) if has_rival else paint(axes, np.exp(values))
        if labelled:
            _label_cells(
                axes, entry["top_tokens"], np.abs(values) / image.get_clim()[1] if has_rival else np.exp(values)
            )
    else:
        baseline = entry["baseline_logit_diff" if has_rival else "baseline_logprob"]
        require(baseline is not None, "The model gives this target no probability. Choose another.")
        image = _paint_signed(axes, values - baseline)
        title = "Back-patching" if kind == "back_patch" else f"Patching {_PATCHED[kind]}"
        scale = f"change in {measure}"

    rival = f" against “{_visible(entry['rival'], 24)}”" if has_rival else ""
    as_typed(axes.set_title(f"{title}\ntarget “{_visible(entry['target'], 24)}”{rival}", fontsize=10))
    axes.set_yticks(range(rows))
    if kind == "back_patch":
        axes.set(xticks=range(columns), xlabel="destination layer", ylabel="source layer")
    else:
        axes.set_ylabel("layer")
        _label_tokens(axes, entry["tokens"], entry.get("donor_tokens"), upright=labelled)
    axes.tick_params(length=0, labelsize=9)
    bar = axes.figure.colorbar(image, ax=axes, label=scale, fraction=0.25 / width, pad=0.15 / width)
    bar.ax.tick_params(labelsize=9)
    return figure


def _cell_width(entry: Mapping[str, Any]) -> float:
    """In inches, for the longest token."""
    return 0.15 + 0.07 * max(len(_visible(token)) for row in (entry["tokens"], *entry["top_tokens"]) for token in row)


def _paint_signed(axes: Axes, values: np.ndarray) -> AxesImage:
    limit = colour_limit(values)
    return paint(axes, values.clip(-limit, limit), limit, signed=True)


def _label_cells(axes: Axes, tokens: Sequence[Sequence[str]], shade: np.ndarray) -> None:
    for (row, column), value in np.ndenumerate(shade):
        text, colour = _visible(tokens[row][column]), "white" if value > 0.6 else "black"
        as_typed(axes.text(column, row, text, ha="center", va="center", fontsize=8.5, color=colour))


def _label_tokens(axes: Axes, tokens: Sequence[str], donor: Sequence[str] | None, *, upright: bool) -> None:
    """The tokens that were run stand below, and above them those of the donor, whose states were put in."""
    stride = -(-len(tokens) // MOST_TICKS)
    positions = range((len(tokens) - 1) % stride, len(tokens), stride)
    sides = [(axes, tokens), *([(axes.secondary_xaxis("top"), donor)] if donor else [])]
    for side, own in sides:
        labels = [_visible(own[position]) for position in positions]
        fits = upright or max(map(len, labels)) <= max(3, 28 // len(labels))
        set_ticks(side.xaxis, positions, labels, rotation=0 if fits else 90)
        side.tick_params(length=0, labelsize=9)
        if donor:
            side.set_xlabel("the prompt that is run" if side is axes else "the donor of each state")
            for position, label in zip(positions, side.get_xticklabels(), strict=True):
                if tokens[position] != donor[position]:
                    label.set(color=VERMILION)


def _visible(token: str, limit: int = 12) -> str:
    """A token with its blanks and control characters shown, cut to fit a cell."""
    text = "".join("␣" if c == " " else c if c.isprintable() else repr(c)[1:-1] for c in token)
    return text if len(text) <= limit else text[: limit - 1] + "…"
