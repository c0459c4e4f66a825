"""Figures on disk."""

import base64
import io
import logging
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

# Matplotlib's maths fonts have dates that fontTools warns of whenever it puts one in a PDF.
logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)


def save_figure(figure: Figure, folder: Path, name: str) -> Path:
    """As PNG, and as PDF with TrueType fonts, which publishers ask for. Returns the PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=200)
    figure.set_layout_engine(None)  # it is laid out now, and doing so again would double the cost of each format
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(folder / f"{name}.pdf")
    return folder / f"{name}.png"


def embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
