"""The mask test (section 4)."""

from collections.abc import Iterator
from typing import Any

from hf_cot.analysis.shared.checks import GraphAnalysis
from hf_cot.core.blocks import Record, Rows, Table, share_text
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.store.runs import RunRecord


def _table(record: Record) -> Rows:
    rows = [["split", "after e1 r1 r2", "n", "top token is e3", "top token is e2"]]
    for split, readings in record["splits"].items():
        for name, found in readings.items():
            rows.append([split, name, f"{found['e3']['n']:,}", share_text(found["e3"]), share_text(found["e2"])])
    return rows


class Mask(GraphAnalysis):
    """Read e3 at the mask of `e1 r1 r2 [mask]`, with the blocks run once and twice."""

    name, title = "mask", "The mask test"

    def applies_to(self, run: RunRecord) -> bool:
        return run.writes == "cot"

    def compute(self, run: Any, settings: Any) -> Record:
        from hf_cot.analysis.mask.masking import mask_test

        return mask_test(run)

    def rows(self, result: Record) -> list[Record]:
        readings = ((split, name, found) for split, each in result["splits"].items() for name, found in each.items())
        return [
            measured(split, f"top_is_{part}", found[part], reading=name)
            for split, name, found in readings
            for part in found
        ]

    def tables(self, result: Record) -> Iterator[Table | str]:
        note = "The paper says that e3 is predicted at the mask, and gives no figure."
        yield Table("mask", "The last layer, with 95% intervals", _table(result), note, labels=2)
        yield f"Chance is {result['chance']:.3f}, and the run has --n_loops {result['trained_loops']}."


register_analysis(Mask())
