"""The result of a lens or a patching sweep, and its plain form for saving and drawing."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hf_cot.figures.heat_maps import FORMAT_VERSION, heat_map
from hf_cot.figures.results import Result
from hf_cot.interp.tokens import EncodedPrompts
from hf_cot.interp.tracer import Readout
from hf_cot.models.token_text import token_text


@dataclass(frozen=True)
class TargetGrid(Result):
    """How each prompt's target scores in each cell. A cell that does not exist is NaN, and -1 in ranks and ids."""

    prompts: EncodedPrompts = field(repr=False, compare=False)
    logprob: NDArray[np.float64]
    """The target's log-probability, in nats."""
    top_logprob: NDArray[np.float64]
    """The top token's log-probability."""
    logit_diff: NDArray[np.float64]
    """The target's logit minus that of its rival. NaN if none was given."""
    rank: NDArray[np.int64]
    """The target's rank; 0 is the top token."""
    token_ids: NDArray[np.int64]
    """The top token."""
    baseline_logprob: NDArray[np.float64]
    """The target's log-probability after the last token, with nothing patched, shaped (prompts,)."""
    baseline_logit_diff: NDArray[np.float64]
    """The same of the logit difference."""

    @classmethod
    def blank(cls, prompts: EncodedPrompts, layers: int, columns: int, **own: Any) -> Self:
        shape = len(prompts.rows), layers, columns
        numbers = {name: np.full(shape, np.nan) for name in ("logprob", "top_logprob", "logit_diff")}
        ids: dict[str, Any] = {name: np.full(shape, -1, dtype=np.int64) for name in ("rank", "token_ids")}
        baselines = {f"baseline_{name}": np.full(shape[0], np.nan) for name in ("logprob", "logit_diff")}
        return cls(prompts, **numbers, **ids, **baselines, **own)

    @property
    def measures(self) -> tuple[str, ...]:
        """Those that a table shows."""
        return ("logprob", "rank", "logit_diff") if self.prompts.rivals else ("logprob", "rank")

    def fill_baseline(self, indices: Any, scores: Readout) -> None:
        self.baseline_logprob[indices], self.baseline_logit_diff[indices] = scores.logprob, scores.logit_diff

    def fill(self, cells: Any, scores: Readout) -> None:
        """Write scores at a NumPy index."""
        for name, values in vars(scores).items():
            getattr(self, name)[cells] = values.numpy()


@dataclass(frozen=True)
class LayerGrid(TargetGrid):
    """Arrays shaped (prompts, layers + 1, positions); for back-patching, (prompts, source, destination).

    Positions are right-aligned.
    """

    kind: str
    """`lens`, `back_patch`, or the component that was patched."""
    tokenizer: Any = field(default=None, repr=False, compare=False)

    @property
    def input_ids(self) -> NDArray[np.int64]:
        """The tokens that were run, shaped (prompts, positions)."""
        width = self.prompts.width
        return np.array([[*[-1] * (width - len(row)), *row] for row in self.prompts.rows], dtype=np.int64)

    @property
    def target_ids(self) -> NDArray[np.int64]:
        """The token that was scored, shaped (prompts,)."""
        return np.array(self.prompts.targets, dtype=np.int64)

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
                    "target": text[self.prompts.targets[index]],
                    "baseline_logprob": finite(self.baseline_logprob[index]),
                    "logprob": finite(self.logprob[cells]),
                    "rank": [[rank if rank >= 0 else None for rank in ranks] for ranks in self.rank[cells].tolist()],
                    "top_tokens": [[text[token] for token in top] for top in self.token_ids[cells].tolist()],
                    "top_logprob": finite(self.top_logprob[cells]),
                }
            )
            if self.kind not in ("lens", "back_patch"):
                prompts[-1]["donor_tokens"] = [token_text(tokenizer, token) for token in self.prompts.donors[index]]
            if self.prompts.rivals:
                prompts[-1] |= {
                    "rival": token_text(tokenizer, self.prompts.rivals[index]),
                    "baseline_logit_diff": finite(self.baseline_logit_diff[index]),
                    "logit_diff": finite(self.logit_diff[cells]),
                }
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "prompts": prompts}

    def rows(self) -> list[dict[str, Any]]:
        """One for each cell that exists. Positions count from a prompt's own first token."""
        rows, back = [], self.kind == "back_patch"
        for prompt, entry in enumerate(self.to_record(self.tokenizer)["prompts"]):
            start = 0 if back else self.rank.shape[2] - len(entry["tokens"])
            for layer, column in np.argwhere(self.rank[prompt, :, start:] >= 0).tolist():
                place = {"destination": column} if back else {"position": column, "token": entry["tokens"][column]}
                numbers = {key: getattr(self, key)[prompt, layer, start + column] for key in self.measures}
                texts = {"target": entry["target"], "top_token": entry["top_tokens"][layer][column]}
                rows.append({"prompt": prompt, "layer": layer, **place, **texts, **numbers})
        return rows

    def plot(self, ax: Axes | None = None, prompt: int = 0) -> Figure:
        """A heat map of one prompt."""
        return heat_map(self.to_record(self.tokenizer), prompt, ax)
