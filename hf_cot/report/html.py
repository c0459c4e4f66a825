"""HTML files that need nothing beside them: no script, font or image is fetched."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader("hf_cot.report", "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template(template).render(**values)
