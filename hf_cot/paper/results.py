"""The paper's figures beside a study's own."""

from collections.abc import Iterator
from dataclasses import replace

from hf_cot.core.blocks import Block
from hf_cot.paper import graphs, maths, two_hop
from hf_cot.plugins.builds import is_derived
from hf_cot.store.study import Study

_BY_TASK = {"composition": graphs.results, "math": maths.results, "twohop": two_hop.results}


def beside_the_paper(study: Study) -> Iterator[Block]:
    """Only finished runs of plain supervised training, on rows as they were built, are set beside it."""
    plain = [cell for cell in study.cells if cell.results and cell.runs[0].is_plain]
    plain = [cell for cell in plain if not is_derived(cell.runs[0].dataset["build"])]
    for task, results in _BY_TASK.items():
        if cells := [cell for cell in plain if cell.runs[0].dataset["task"] == task]:
            yield from results(replace(study, arms=[*(cell for cell in study.arms if cell.evaluations), *cells]))
