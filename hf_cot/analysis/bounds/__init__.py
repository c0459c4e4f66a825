"""The paper's bounds (Theorems 1 to 3), from a trained model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.shared.checks import TrainingSetAnalysis
from hf_cot.core.blocks import Numbers, Record, Rows, Table
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import as_record, setting


def _divergences(record: Record) -> Rows:
    columns = {"error": "error", "kl": "KL"}
    if record["reasoning"] == "cot":
        columns |= {"kl_chain": "chain term", "kl_answer": "answer term"}
    rows = [["split", "n", *columns.values()]]
    for split, found in record["splits"].items():
        rows.append([split, f"{found['n']:,}", *(f"{found[key]:.4f}" if key in found else "" for key in columns)])
    return rows


def _bounds(record: Record) -> Rows:
    def shown(form: Record) -> str:
        marks = {"below_gap": " (under the gap)", "above_one": " (above 1)"}
        text = f"{form['value']:.4f}" + "".join(mark for key, mark in marks.items() if form[key])
        return Numbers(text, {"": form["value"]})

    rows = [["theorem", "OOD share", "observed gap", "bound as printed, with 1/N", "bound for one sample"]]
    for row in record["bounds"]:
        theorem = f"3, noise {record['noise']['ratio']:g}" if row["theorem"] == 3 else str(row["theorem"])
        about = theorem, f"{row['ood_share']:g}", "not measured" if row["gap"] is None else f"{row['gap']:.4f}"
        rows.append([*about, shown(row["paper"]), shown(row["one_sample"])])
    return rows


class Bounds(TrainingSetAnalysis):
    """Estimate the terms of Theorems 1 to 3, and show each bound beside the observed gap."""

    name, title = "bounds", "Bounds"

    @dataclass(frozen=True)
    class Settings:
        examples: int = setting(300, at_least=1)
        """Examples of each split."""
        ood_share: float = setting(0.5, at_least=0, at_most=1)
        """The paper's alpha; 0 and 1 are always shown."""
        noise_ratio: float | None = setting(None, at_least=0, at_most=1)
        """For Theorem 3. Default: the run's."""
        clean_run: str | None = None
        """A run without noise, for Theorem 3's clean KL."""

    def recorded(self, settings: Settings) -> Record:
        from hf_cot.analysis.bounds.divergence import clean_run

        clean = clean_run(settings)
        return as_record(settings) | {"clean_run": clean and f"{clean.record.id[:8]}, step {clean.step}"}

    def compute(self, run: Any, settings: Settings) -> Record:
        from hf_cot.analysis.bounds.divergence import estimate_bounds

        return estimate_bounds(run, settings)

    def rows(self, result: Record) -> list[Record]:
        splits = result["splits"].items()
        rows = [
            measured(split, key, {"share": found[key], "n": found["n"]})
            for split, found in splits
            for key in found
            if key != "n"
        ]
        for row in result["bounds"]:
            values = {"gap": row["gap"], **{f"{form}_bound": row[form]["value"] for form in ("paper", "one_sample")}}
            rows += [measured(None, *item, theorem=row["theorem"], alpha=row["ood_share"]) for item in values.items()]
        return rows

    def tables(self, result: Record) -> Iterator[Table | str]:
        yield Table("divergence", "Error, and KL in nats", _divergences(result))
        note = "The gap is test error minus training error. A bound under the gap fails, and one above 1 says nothing."
        yield Table("bounds", "Theorems 1 to 3", _bounds(result), note)
        yield f"R is 1/2, and N is {result['train_size']:,}."
        if (slack := max(found.get("kl_slack", 0) for found in result["splits"].values())) > 1e-3:
            yield f"There were too many chains to sum over all, so a KL may be too high by up to {slack:.3f}."
        if result["noise"] and result["noise"]["kl_is_noisy"]:
            yield "Theorem 3 needs a clean model's KL, and this model's is a noisy one. Name one with --clean-run."


register_analysis(Bounds())
