"""Figures on disk."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def save_figure(figure: Figure, folder: Path, name: str) -> Path:
    """As PNG, and as PDF with TrueType fonts, which publishers ask for. Returns the PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(folder / f"{name}.pdf")
    figure.savefig(folder / f"{name}.png", dpi=200)
    return folder / f"{name}.png"
