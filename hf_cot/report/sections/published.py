"""Published figures beside a study's own, as each task sets them."""

from collections.abc import Iterator
from dataclasses import replace

from hf_cot.core.blocks import Block
from hf_cot.core.registry import TASKS
from hf_cot.core.study import Study


def beside_the_paper(study: Study) -> Iterator[Block]:
    for name, task in TASKS.all().items():
        plain = (cell for cell in study.cells if cell.results and cell.runs[0].is_plain)
        if cells := [cell for cell in plain if cell.runs[0].dataset["task"] == name]:
            yield from task.published_results(replace(study, cells=cells))
