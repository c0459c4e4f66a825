"""A saved circuit as rows."""

from hf_cot.analysis.shared.roles import Roles, stages_of
from hf_cot.core.blocks import Record, Rows, share_text
from hf_cot.plugins.analysis import measured


def stage_table(record: Record) -> Rows:
    rows = [["split", "stage", "writes", "depends on", "not on", "undecided", "right"]]
    for split, number, stage, roles in stages_of(record):
        verdicts = {name: effect["depends"] for name, effect in stage["inputs"].items()}
        depends = " ".join(stage["depends_on"]) if stage["found"] else "no circuit"
        independent = " ".join(name for name, verdict in verdicts.items() if verdict == "no")
        undecided = ", ".join(f"{name} ({how})" for name, how in verdicts.items() if how not in ("yes", "no"))
        pieces = map(roles.cell, (stage["target"], depends, independent, undecided))
        rows.append([split, str(number), *pieces, share_text(stage["accuracy"])])
    return rows


def input_table(record: Record) -> Rows:
    rows = [["split", "stage", "changed", "donor's target", "n", "no donor", "prediction flips"]]
    for split, number, stage, roles in stages_of(record):
        for name, effect in stage["inputs"].items():
            counts, flips = (str(effect["n"]), str(effect["no_donor"])), share_text(effect) or "no donor"
            rows.append([split, str(number), roles.cell(name), effect["donor_target"], *counts, flips])
    return rows


def step_word(record: Record) -> str:
    return Roles.of(next(iter(record["splits"].values()), [])).step


def layers_name(word: str) -> str:
    """That of the table of the layers at which bridges, or other steps, resolve."""
    return "bridges" if word == "bridge" else "step-layers"


def bridge_table(record: Record) -> Rows:
    rows = [["split", step_word(record), "read at", "resolves at layer", "highest share", "n"]]
    for split, _, stage, roles in stages_of(record):
        for found in stage["bridges"]:
            layer = "none" if found["layer"] is None else str(found["layer"])
            pieces = map(roles.cell, (found["bridge"], found["at"]))
            rows.append([split, *pieces, layer, f"{found['best_share']:.3f}", str(found["n"])])
    return rows


def tidy_rows(result: Record) -> list[Record]:
    rows = []
    for split, number, stage, _ in stages_of(result):
        found = [("accuracy", stage["accuracy"], None, None)]
        found += [("flips", effect, name, None) for name, effect in stage["inputs"].items()]
        found += [(f"{each['bridge']}_layer", each["layer"], each["at"], None) for each in stage["bridges"]]
        for node in stage["nodes"]:
            strongest = (each for each in node["by_changed"].values() if each["share"] == node["strength"])
            found.append(("node_strength", next(strongest), node["at"], node["layer"]))
        rows += [measured(split, name, value, stage=number, piece=at, layer=layer) for name, value, at, layer in found]
    return rows
