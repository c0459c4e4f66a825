"""`hf-cot score`."""

from typing import Annotated, Any

import typer

from hf_cot.core.blocks import Rows
from hf_cot.core.printing import print_json, print_table
from hf_cot.tasks.math import RULES, Math


def rule_table(scores: dict[str, Any]) -> Rows:
    """What `hf-cot score` found in one file."""
    rows = [["rule", "accuracy", "95% interval", "unparsed"]]
    for rule in RULES:
        low, high, unparsed = (scores[f"{rule}_{key}"] for key in ("low", "high", "unparsed"))
        rows.append([rule, f"{scores[rule]:.4f}", f"{low:.4f} to {high:.4f}", f"{unparsed:,}"])
    return rows


def difference_table(difference: dict[str, Any]) -> Rows:
    rows = [["rule", "difference", "95% interval", "only first", "only second", "p"]]
    for rule in RULES:
        low, high, *counts, p = (difference[f"{rule}_{k}"] for k in ("low", "high", "only_first", "only_second", "p"))
        interval, chance = f"{low:+.4f} to {high:+.4f}", "<0.0001" if p < 1e-4 else f"{p:.4f}"
        rows.append([rule, f"{difference[rule]:+.4f}", interval, *(f"{count:,}" for count in counts), chance])
    return rows


def _size(scores: dict[str, Any]) -> str:
    outputs = f"{scores['outputs']:,} outputs"
    return outputs if scores["n"] == scores["outputs"] else f"{outputs} on {scores['n']:,} questions"


def _warn(name: str, scores: dict[str, Any]) -> None:
    for warning in scores["warnings"]:
        typer.echo(f"Warning: {name}{warning}", err=True)


def score(
    file: Annotated[str, typer.Argument(help="Saved outputs with their gold answers, from any engine.")],
    other: Annotated[str | None, typer.Argument(help="Outputs on the same questions, to compare with FILE.")] = None,
    output_column: Annotated[str, typer.Option(help="What the model wrote.")] = "output",
    answer_column: Annotated[str, typer.Option(help="The gold answer, or a solution that ends in it.")] = "answer",
    prompt_column: Annotated[
        str | None, typer.Option(help="Default: prompt, question, query, problem or instruction, if there is one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Score saved maths outputs by the strict, flexible and paper rules, or compare two files."""
    from hf_cot.tasks.math.scoring import compare_outputs, score_outputs
    from hf_cot.tasks.shared.saved_outputs import read_outputs

    names = [file] if other is None else [file, other]
    rows = [read_outputs(name, Math(), output_column, answer_column, prompt_column) for name in names]
    result = score_outputs(*rows) if other is None else compare_outputs(*rows)
    for name, scores in zip(names, [result] if other is None else [result["first"], result["second"]], strict=True):
        if not as_json:
            cut_off = "cut-offs not recorded" if scores["cut_off"] is None else f"{scores['cut_off']:,} cut off"
            print_table(f"{name}: {_size(scores)}, {cut_off}", rule_table(scores))
            for kind, part in scores["types"].items():
                print_table(f"Of type {kind}: {_size(part)}", rule_table(part))
        _warn(f"{name}: ", scores)
    if as_json:
        print_json(result)
    elif other is not None:
        print_table(f"Second minus first, on {result['n']:,} questions", difference_table(result["difference"]))
    if other is not None:
        _warn("", result)
