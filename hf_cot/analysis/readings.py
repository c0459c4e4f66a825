"""The result of a lens or a patching sweep, and its plain form for saving and drawing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hf_cot.analysis.tokens import Ids
from hf_cot.analysis.tracer import Scores
from hf_cot.errors import require
from hf_cot.models.token_text import token_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Readings:
    """Four arrays shaped (prompts, layers + 1, positions); for back-patching, (prompts, source, destination).

    Positions are right-aligned. A cell that does not exist is NaN, and -1 in ranks and ids.
    """

    kind: str
    """`lens`, `back_patch`, or the component that was patched."""
    logprob: NDArray[np.float64]
    """The target's log-probability, in nats."""
    rank: NDArray[np.int64]
    """The target's rank; 0 is the top token."""
    token_ids: NDArray[np.int64]
    """The top token."""
    top_logprob: NDArray[np.float64]
    """The top token's log-probability."""
    input_ids: NDArray[np.int64]
    """The tokens that were run, shaped (prompts, positions)."""
    target_ids: NDArray[np.int64]
    """The token that was scored, shaped (prompts,)."""
    baseline_logprob: NDArray[np.float64]
    """The target's log-probability after the last token, with nothing patched, shaped (prompts,)."""

    @classmethod
    def blank(cls, kind: str, rows: Ids, targets: Any, layers: int, columns: int | None = None) -> Self:
        require(len(targets) == len(rows), f"Got {len(targets)} targets for {len(rows)} prompts. Give one for each.")
        input_ids = np.full((len(rows), max(map(len, rows))), -1, dtype=np.int64)
        for index, row in enumerate(rows):
            input_ids[index, -len(row) :] = [int(token) for token in row]
        shape = (len(rows), layers + 1, columns or input_ids.shape[1])
        return cls(
            kind=kind,
            logprob=np.full(shape, np.nan),
            rank=np.full(shape, -1, dtype=np.int64),
            token_ids=np.full(shape, -1, dtype=np.int64),
            top_logprob=np.full(shape, np.nan),
            input_ids=input_ids,
            target_ids=np.array([int(target) for target in targets], dtype=np.int64),
            baseline_logprob=np.full(len(rows), np.nan),
        )

    def fill(self, cells: Any, scores: Scores) -> None:
        """Write scores at a NumPy index."""
        for name, values in vars(scores).items():
            getattr(self, name)[cells] = values.numpy()

    def to_record(self, tokenizer: Any) -> dict[str, Any]:
        """Plain JSON data with tokens as text: one entry for each prompt, unpadded, with null for an empty cell.

        A log-probability of minus infinity, which JSON cannot hold, is null too; its rank is not.
        """
        ids = np.unique(np.concatenate([x.ravel() for x in (self.token_ids, self.input_ids, self.target_ids)]))
        text = {token: token_text(tokenizer, token) if token >= 0 else None for token in ids.tolist()}

        def finite(values: Any) -> Any:
            return np.where(np.isfinite(values), values, np.array(None)).tolist()

        prompts = []
        for index, row in enumerate(self.input_ids):
            tokens = [text[token] for token in row.tolist() if token >= 0]
            cells = np.s_[index, :, 0 if self.kind == "back_patch" else -len(tokens) :]
            prompts.append(
                {
                    "tokens": tokens,
                    "target": text[int(self.target_ids[index])],
                    "baseline_logprob": finite(self.baseline_logprob[index]),
                    "logprob": finite(self.logprob[cells]),
                    "rank": [[rank if rank >= 0 else None for rank in ranks] for ranks in self.rank[cells].tolist()],
                    "top_tokens": [[text[token] for token in top] for top in self.token_ids[cells].tolist()],
                    "top_logprob": finite(self.top_logprob[cells]),
                }
            )
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "prompts": prompts}
