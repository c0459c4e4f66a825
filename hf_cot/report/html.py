"""HTML files that need nothing beside them: no script, font or image is fetched."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader("hf_cot.report", "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template(template).render(**values)
