"""The result of a lens or a patching sweep, and its plain form for saving and drawing."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.figures.heat_maps import FORMAT_VERSION, heat_map
from hf_cot.figures.results import Result
from hf_cot.interp.tokens import Ids
from hf_cot.interp.tracer import Readout
from hf_cot.models.token_text import token_text


@dataclass(frozen=True)
class LayerGrid(Result):
    """Arrays shaped (prompts, layers + 1, positions); for back-patching, (prompts, source, destination).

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
    logit_diff: NDArray[np.float64]
    """The target's logit minus that of its rival. NaN if none was given."""
    baseline_logit_diff: NDArray[np.float64]
    """The same after the last token, with nothing patched, shaped (prompts,)."""
    rival_ids: NDArray[np.int64] | None = None
    tokenizer: Any = field(default=None, repr=False, compare=False)
    donors: Ids | None = field(default=None, repr=False, compare=False)
    """In patching, the rows whose states were put in."""

    @classmethod
    def blank(cls, kind: str, rows: Ids, targets: Any, against: Any, layers: int, columns: int | None = None) -> Self:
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
            logit_diff=np.full(shape, np.nan),
            baseline_logit_diff=np.full(len(rows), np.nan),
            rival_ids=None if against is None else np.array(against, dtype=np.int64),
        )

    def wanted(self, indices: Any) -> tuple[Tensor, Tensor | None]:
        """The targets and the rivals at a NumPy index, as `Tracer.score` takes them."""
        rivals = None if self.rival_ids is None else torch.from_numpy(self.rival_ids[indices])
        return torch.from_numpy(self.target_ids[indices]), rivals

    def fill_baseline(self, indices: Any, scores: Readout) -> None:
        self.baseline_logprob[indices], self.baseline_logit_diff[indices] = scores.logprob, scores.logit_diff

    def fill(self, cells: Any, scores: Readout) -> None:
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
            if self.donors is not None:
                prompts[-1]["donor_tokens"] = [token_text(tokenizer, int(token)) for token in self.donors[index]]
            if self.rival_ids is not None:
                prompts[-1] |= {
                    "rival": token_text(tokenizer, int(self.rival_ids[index])),
                    "baseline_logit_diff": finite(self.baseline_logit_diff[index]),
                    "logit_diff": finite(self.logit_diff[cells]),
                }
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "prompts": prompts}

    def rows(self) -> list[dict[str, Any]]:
        """One for each cell that exists. Positions count from a prompt's own first token."""
        rows, back = [], self.kind == "back_patch"
        measures = ("logprob", "rank") if self.rival_ids is None else ("logprob", "rank", "logit_diff")
        for prompt, entry in enumerate(self.to_record(self.tokenizer)["prompts"]):
            start = 0 if back else self.rank.shape[2] - len(entry["tokens"])
            for layer, column in np.argwhere(self.rank[prompt, :, start:] >= 0).tolist():
                place = {"destination": column} if back else {"position": column, "token": entry["tokens"][column]}
                numbers = {key: getattr(self, key)[prompt, layer, start + column] for key in measures}
                texts = {"target": entry["target"], "top_token": entry["top_tokens"][layer][column]}
                rows.append({"prompt": prompt, "layer": layer, **place, **texts, **numbers})
        return rows

    def plot(self, ax: Axes | None = None, prompt: int = 0) -> Figure:
        """A heat map of one prompt."""
        return heat_map(self.to_record(self.tokenizer), prompt, ax)
