"""A two-hop question, cut into the pieces that the circuit finder patches."""

from collections.abc import Sequence
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.tasks.shared.facts import Facts, paths_of
from hf_cot.tasks.shared.graph_tokens import TextTokens


class TwoHopTokens(TextTokens):
    """`the spouse of | the father of | Ada Lovelace | is | Lord Byron | .` is r2, r1, e1, is, e2 and a full stop."""

    def __init__(self, data: ChainDataset, tokenizer: Any) -> None:
        super().__init__(Facts.of([path for table in data.splits.values() for path in paths_of(table)]), tokenizer)
        for template in self.facts.heads_of:
            require(
                template.endswith(" {}"),
                f"The relation {template!r} is not in one piece before its subject, so it has no place to be traced "
                "at. Build the dataset without such rows.",
            )

    def texts(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, str]:
        words = {"r2": relations[1].removesuffix(" {}"), "r1": relations[0].removesuffix(" {}"), "e1": head, "is": "is"}
        texts = {name: ("" if name == "r2" else " ") + " ".join(text.split()) for name, text in words.items()}
        return texts | ({"e2": f" {written[0]}", ".": "."} if written else {})
