"""Figures on disk."""

import base64
import io
import logging
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

_DPI = 200

# Matplotlib's maths fonts have dates that fontTools warns of whenever it puts one in a PDF.
logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)


def _lay_out(figure: Figure) -> None:
    """Once and for all. Left to itself, matplotlib would do it for each format, and draw the figure twice for each."""
    if engine := figure.get_layout_engine():
        dpi, figure.dpi = figure.dpi, _DPI
        engine.execute(figure)
        figure.dpi = dpi
        figure.set_layout_engine(None)


def save_figure(figure: Figure, folder: Path, name: str) -> Path:
    """As PNG, and as PDF with TrueType fonts, which publishers ask for. Returns the PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    _lay_out(figure)
    figure.savefig(folder / f"{name}.png", dpi=_DPI)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(folder / f"{name}.pdf")
    return folder / f"{name}.png"


def embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
