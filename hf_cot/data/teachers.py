"""What a labelled dataset's record says of its teacher, in words for a card and for the command line."""

from collections.abc import Mapping
from typing import Any

from hf_cot.core.blocks import share_text

Record = Mapping[str, Any]
# Starts the sentence that stands for a labelling among a dataset's edits.
LABEL_EDIT = "`hf-cot data label"
_DROPPED = {
    "cut_off": "cut off at the token limit",
    "no_answer": "with no answer",
    "no_steps": "with no steps",
    "malformed": "that the task cannot write as a row",
    "wrong": "with a wrong answer",
}


def _weights(record: Record) -> str:
    return ", ".join(f"{kind.replace('_', ' ')} {value}" for kind, value in record["weights"].items())


def _flags(record: Record) -> str:
    given = ((name, value) for name, value in record["settings"].items() if value is not None)
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in given)


def label_sentence(record: Record) -> str:
    """What the dataset's card, and those of its runs, say of the labelling among its edits."""
    return (
        f"{LABEL_EDIT} {record['teacher']} {_flags(record)}` then wrote the training chains. That teacher "
        f"({_weights(record)}) gave the right answer in {record['results']['accuracy']['share']:.1%} of its outputs."
    )


def drops_text(results: Record) -> str:
    return ", ".join(f"{count:,} {_DROPPED[reason]}" for reason, count in results["dropped"].items() if count) or "none"


def teacher_facts(record: Record) -> list[tuple[str, str]]:
    """The rows of a table of two columns."""
    results = record["results"]
    chains = results["chain_accuracy"]
    return [
        ("teacher", record["teacher"]),
        ("its weights", _weights(record)),
        *([("through a server, as", record["served_as"])] if record["served_as"] else []),
        ("settings", _flags(record)),
        ("outputs", f"{results['outputs']:,} for {results['questions']:,} questions"),
        ("right answers (95% interval)", share_text(results["accuracy"])),
        *([("right whole chains", share_text(chains))] if chains["n"] else []),
        ("dropped", drops_text(results)),
        ("kept", f"{results['kept']:,} for {results['questions_kept']:,} questions, {results['distinct']:,} distinct"),
        ("kept, and known to be wrong", f"{results['kept_wrong']:,}"),
    ]
