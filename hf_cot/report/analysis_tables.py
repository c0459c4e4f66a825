"""Saved analyses as rows of text. The first row is the header."""

from typing import Any

from hf_cot.report.tables import Rows

Record = dict[str, Any]


def _share(measured: Record) -> str:
    return f"{measured['share']:.3f} ({measured['low']:.3f} to {measured['high']:.3f})" if measured["n"] else ""


def stage_table(record: Record) -> Rows:
    rows = [["split", "stage", "writes", "depends on", "not on", "undecided", "right"]]
    for split, stages in record["splits"].items():
        for number, stage in enumerate(stages, 1):
            verdicts = {name: measured["depends"] for name, measured in stage["inputs"].items()}
            depends = " ".join(stage["depends_on"]) if stage["found"] else "no circuit"
            independent = " ".join(name for name, verdict in verdicts.items() if verdict == "no")
            undecided = ", ".join(f"{name} ({how})" for name, how in verdicts.items() if how not in ("yes", "no"))
            rows.append(
                [split, str(number), stage["target"], depends, independent, undecided, _share(stage["accuracy"])]
            )
    return rows


def input_table(record: Record) -> Rows:
    rows = [["split", "stage", "changed", "donor's target", "n", "no donor", "prediction flips"]]
    for split, stages in record["splits"].items():
        for number, stage in enumerate(stages, 1):
            for name, measured in stage["inputs"].items():
                counts = str(measured["n"]), str(measured["no_donor"])
                rows.append(
                    [split, str(number), name, measured["donor_target"], *counts, _share(measured) or "no donor"]
                )
    return rows


def bridge_table(record: Record) -> Rows:
    rows = [["split", "bridge", "read at", "resolves at layer", "highest share", "n"]]
    for split, stages in record["splits"].items():
        for found in (found for stage in stages for found in stage["bridges"]):
            layer = "none" if found["layer"] is None else str(found["layer"])
            rows.append([split, found["bridge"], found["at"], layer, f"{found['best_share']:.3f}", str(found["n"])])
    return rows


def blame_table(record: Record) -> Rows:
    rows = [["split", "n", "wrong chains", "not a wrong tail", "explained by a noisy row", "by chance"]]
    for split, found in record["splits"].items():
        others = sum(not error["wrong_tail"] for error in found["errors"])
        chance = "" if found["chance"] is None else f"{found['chance']:.3f}"
        rows.append(
            [split, f"{found['n']:,}", f"{len(found['errors']):,}", f"{others:,}", _share(found["explained"]), chance]
        )
    return rows


def blame_examples(record: Record, count: int) -> Rows:
    from hf_cot.tasks.composition import as_typed  # `hf-cot --help` loads this module, and no numpy

    rows = [["question", "fact", "output", "a noisy row that teaches it", "P(true)", "P(output)"]]
    errors = [error for found in record["splits"].values() for error in found["errors"] if error["noisy_rows"]]
    for error in errors[:: max(1, len(errors) // count)][:count]:
        noisy, odds = error["noisy_rows"][0], (f"{value:.3f}" for value in error["probability"].values())
        lesson = " -> ".join(map(as_typed, noisy.values()))
        rows.append([as_typed(error["question"]), " ".join(error["fact"]), error["output"], lesson, *odds])
    return rows


def mask_table(record: Record) -> Rows:
    rows = [["split", "after e1 r1 r2", "n", "top token is e3", "top token is e2"]]
    for split, readings in record["splits"].items():
        for name, found in readings.items():
            rows.append([split, name, f"{found['e3']['n']:,}", _share(found["e3"]), _share(found["e2"])])
    return rows


def divergence_table(record: Record) -> Rows:
    columns = {"error": "error", "kl": "KL"}
    if record["reasoning"] == "cot":
        columns |= {"kl_chain": "chain term", "kl_answer": "answer term"}
    rows = [["split", "n", *columns.values()]]
    for split, found in record["splits"].items():
        rows.append([split, f"{found['n']:,}", *(f"{found[key]:.4f}" if key in found else "" for key in columns)])
    return rows


def bound_notes(record: Record) -> list[str]:
    notes = []
    if (slack := max(found.get("kl_slack", 0) for found in record["splits"].values())) > 1e-3:
        notes.append(f"There were too many chains to sum over all, so a KL may be too high by up to {slack:.3f}.")
    if record["noise"] and record["noise"]["kl_is_noisy"]:
        notes.append("Theorem 3 asks for a clean model's KL, and has this noisy model's. Name one with --clean-run.")
    return notes


def bound_table(record: Record) -> Rows:
    def shown(form: Record) -> str:
        return f"{form['value']:.4f}" + " (under the gap)" * bool(form["below_gap"]) + " (above 1)" * form["above_one"]

    rows = [["theorem", "OOD share", "observed gap", "bound as printed, with 1/N", "bound for one sample"]]
    for row in record["bounds"]:
        theorem = f"3, noise {record['noise']['ratio']:g}" if row["theorem"] == 3 else str(row["theorem"])
        about = theorem, f"{row['ood_share']:g}", "not measured" if row["gap"] is None else f"{row['gap']:.4f}"
        rows.append([*about, shown(row["paper"]), shown(row["one_sample"])])
    return rows
