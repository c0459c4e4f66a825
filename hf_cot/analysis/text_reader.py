"""Two-hop questions in words, cut into the pieces that the circuit finder patches."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from hf_cot.analysis.facts import Facts, Reader, paths_of
from hf_cot.data.chains import ChainDataset
from hf_cot.errors import require
from hf_cot.models.encoding import encode_prompts


class TwoHopReader(Reader):
    """`the spouse of | the father of | Ada Lovelace | is | Lord Byron | .` is r2, r1, e1, is, e2 and a full stop."""

    def __init__(self, data: ChainDataset, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.facts = Facts.of([path for table in data.splits.values() for path in paths_of(table)])
        for template in self.facts.heads_of:
            require(
                template.endswith(" {}"),
                f"The relation {template!r} is not in one piece before its subject, so it has no place to be traced "
                "at. Build the dataset without such rows.",
            )
        self.first_tokens: dict[str, int] = {}

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        words = {"r2": relations[1].removesuffix(" {}"), "r1": relations[0].removesuffix(" {}"), "e1": head, "is": "is"}
        texts = {name: " " * (name != "r2") + " ".join(text.split()) for name, text in words.items()}
        texts |= {"e2": f" {written[0]}", ".": "."} if written else {}
        text, ends = "".join(texts.values()), list(accumulate(map(len, texts.values())))
        ids = encode_prompts(self.tokenizer, [text])[0]
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        # A BOS goes with the first piece. A token that spans two, as `..` in `D.C..` does, goes with the later one.
        owners = [0] * (len(ids) - len(spans)) + [bisect_right(ends, end - 1) for _, end in spans]
        return {name: [i for i, at in zip(ids, owners, strict=True) if at == n] for n, name in enumerate(texts)}

    def entity_token(self, name: str) -> int:
        if name not in self.first_tokens:
            before, after = encode_prompts(self.tokenizer, ["is", f"is {name}"])
            self.first_tokens[name] = after[len(before)]
        return self.first_tokens[name]
