"""Edge attribution patching with integrated gradients (Hanna et al.), and running a circuit alone."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from hf_cot.core.errors import HfCotError, require
from hf_cot.figures.results import Result, axes_for
from hf_cot.figures.style import BLUE, GREY, WIDTH, plain_axes
from hf_cot.interp.edges.graph import EdgeGraph
from hf_cot.interp.edges.passes import Activations, Measure, circuit_pass, edge_scores, last_logits, plain_pass
from hf_cot.interp.hooks import evaluating
from hf_cot.interp.structure import agree
from hf_cot.interp.tokens import EncodedPrompts, Ids, Texts, as_rows, batches, check_pairs, stack_rows, with_targets
from hf_cot.interp.tracer import Tracer
from hf_cot.plugins.settings import check_at_least, suggests_keywords

if TYPE_CHECKING:
    import pandas as pd

# A batch has a vector for each token at each sender and receiver. Together they hold about so many numbers.
_NUMBERS_AT_ONCE = 2**27
_MOST_STEPS = 1000


@dataclass(frozen=True)
class MeasuredPairs:
    """Prompts with their donors, and what is measured on them."""

    graph: EdgeGraph
    rows: Ids
    donors: Ids
    measure: Measure

    def __post_init__(self) -> None:
        """With every edge a model must give its own logits, and with none the donor's."""
        check_pairs(self.graph.model, self.rows, self.donors)
        graph, tolerance = self.graph, 10 * self.graph.tracer.structure.tolerance
        differing = (index for index, row in enumerate(self.rows) if list(row) != list(self.donors[index]))
        firsts = {len(self.rows[index]): index for index in reversed(list(differing))}
        require(firsts, "Every donor is the same as its prompt, so no edge would carry a difference. Change them.")
        for index in firsts.values():
            ids, donor = stack_rows(self.rows, [index]), plain_pass(graph, stack_rows(self.donors, [index]))
            with evaluating(graph.model):
                own = last_logits(graph, ids)
            for kept, expected in ((graph.exists, own), (torch.zeros_like(graph.exists), donor.logits)):
                found = circuit_pass(graph, ids, donor, kept)
                if not agree(found - found.mean(), expected - expected.mean(), tolerance):
                    graph.refuse("its residual state is not the plain sum of what its heads and MLPs give")

    def batches(self) -> Iterator[tuple[list[int], Tensor, Activations]]:
        size = _NUMBERS_AT_ONCE // (sum(self.graph.exists.shape) * self.graph.width)
        for indices, ids in batches(self.rows, max(1, min(size, 4096))):
            yield indices, ids, plain_pass(self.graph, stack_rows(self.donors, indices))

    def measured(self, logits: Tensor, indices: list[int], measure: Measure | None = None) -> Tensor:
        values = (measure or self.measure)(logits, indices)
        fits = isinstance(values, Tensor) and values.shape == (len(indices),)
        require(fits, "A `measure` takes logits and the prompts' indices, and gives a tensor with one number for each.")
        return values

    def scores(self, steps: int) -> Tensor:
        """(senders, receivers): the mean over the pairs."""
        total = torch.zeros(self.graph.exists.shape, dtype=torch.float64)
        for indices, ids, donor in self.batches():
            total += edge_scores(self.graph, ids, donor, partial(self.measured, indices=indices), steps)
        require(total.isfinite().all(), "Some gradients are NaN or infinite. Load the model in float32.")
        return total / len(self.rows)

    def run(self, circuits: Sequence[Tensor], measure: Measure | None = None) -> Tensor:
        """(circuits, pairs): the measure when each circuit runs alone."""
        found = torch.zeros(len(circuits), len(self.rows), dtype=torch.float64)
        for indices, ids, donor in self.batches():
            for number, kept in enumerate(circuits):
                logits = circuit_pass(self.graph, ids, donor, kept) if kept.any() else donor.logits
                found[number, indices] = self.measured(logits, indices, measure).cpu().double()
        return found


def target_pairs(graph: EdgeGraph, prompts: EncodedPrompts) -> MeasuredPairs:
    """They measure the logit difference or, without rivals, the target's log-probability."""

    def measure(logits: Tensor, indices: list[int]) -> Tensor:
        rows, (targets, *rivals) = range(len(indices)), prompts.wanted(indices)
        return logits[rows, targets] - logits[rows, rivals[0]] if rivals else logits.log_softmax(-1)[rows, targets]

    return MeasuredPairs(graph, prompts.rows, prompts.donors, measure)


def usual_sizes(count: int) -> list[int]:
    """0, 1, 2, 5, 10, 20 and so on, and all."""
    return [0, *(size for power in range(9) for first in (1, 2, 5) if (size := first * 10**power) < count), count]


@dataclass(frozen=True, repr=False)
class Edges(Result):
    """Every edge's attribution score. A circuit has those with the largest scores, of either sign, that connect."""

    pairs: MeasuredPairs
    scores: Tensor
    """(senders, receivers): the estimate of what the measure loses when the edge carries the donor's."""
    tokenizer: Any = None

    def __len__(self) -> int:
        return int(self.pairs.graph.exists.sum())

    def __repr__(self) -> str:
        return f"Edges({len(self):,} edges, on {len(self.pairs.rows):,} prompts)"

    def _ranked(self) -> Tensor:
        """Indices into the flattened scores."""
        sizes = self.scores.abs().masked_fill(~self.pairs.graph.exists, -1).flatten()
        return sizes.argsort(descending=True, stable=True)[: len(self)]

    def circuit(self, size: int) -> Tensor:
        """Booleans shaped as the scores. Edges are taken from the top for as long as at most `size` are connected."""
        require(0 <= size <= len(self), f"The model has {len(self):,} edges. Choose a size from 0 to that.")
        ranked, none = self._ranked(), torch.zeros(self.scores.numel(), dtype=torch.bool)

        def among_top(count: int) -> Tensor:
            return self.pairs.graph.connected(none.index_fill(0, ranked[:count], True).view(self.scores.shape))

        return among_top(bisect_right(range(len(self) + 1), size, key=lambda count: int(among_top(count).sum())) - 1)

    def rows(self, size: int | None = None) -> list[dict[str, Any]]:
        """Every edge, or those of the circuit of a size, with the largest score first."""
        graph, ranked = self.pairs.graph, self._ranked()
        ranked = ranked if size is None else ranked[self.circuit(size).flatten()[ranked]]
        ends = (divmod(index, len(graph.receivers)) for index in ranked.tolist())
        return [
            {"sender": graph.senders[sender], "receiver": graph.receivers[receiver], "score": score}
            for (sender, receiver), score in zip(ends, self.scores.flatten()[ranked].tolist(), strict=True)
        ]

    def run(self, size: int) -> np.ndarray:
        """For each prompt, the measure when the circuit of this size runs alone, and all else is the donor's."""
        return self.pairs.run([self.circuit(size)])[0].numpy()

    def curve(self, sizes: Iterable[int] | None = None) -> "pd.DataFrame":
        """The mean `score` of the circuit of each `size`. 0 edges give the donors', and all of them the model's."""
        import pandas as pd

        sizes = usual_sizes(len(self)) if sizes is None else list(sizes)
        return pd.DataFrame({"size": sizes, "score": self.pairs.run(list(map(self.circuit, sizes))).mean(1).numpy()})

    def on(
        self,
        prompts: Texts,
        donors: Texts,
        targets: Texts | None = None,
        *,
        against: Texts | None = None,
        measure: Measure | None = None,
    ) -> "Edges":
        """The same scores and circuits, to be run on other prompts."""
        return replace(self, pairs=_pairs(self.pairs.graph, self.tokenizer, prompts, donors, targets, against, measure))

    def plot(self, ax: Axes | None = None, sizes: Iterable[int] | None = None) -> Figure:
        """A circuit's score against its size. It runs each of them."""
        figure, ax = axes_for(ax, (WIDTH, 3))
        curve = self.curve(None if sizes is None else sorted({*sizes, len(self)}))
        ax.plot(curve["size"], curve["score"], marker="o", markersize=4, color=BLUE, label="the circuit alone")
        ax.axhline(curve["score"].iloc[-1], color=GREY, linestyle=":", label="the whole model")
        ax.set_xscale("symlog", linthresh=1)
        ax.set(xlabel="most edges in the circuit", ylabel="mean of the measure", xlim=(0, None))
        plain_axes(ax)
        ax.legend(frameon=False)
        return figure

    def _repr_html_(self) -> str:
        """Without the curve, which takes a pass over the prompts for each size."""
        return self.to_frame().to_html(max_rows=20, index=False)


def _pairs(
    graph: EdgeGraph,
    tokenizer: Any,
    prompts: Texts,
    donors: Texts,
    targets: Texts | None,
    against: Texts | None,
    measure: Measure | None,
) -> MeasuredPairs:
    if targets is not None and measure is None:
        return target_pairs(graph, with_targets(graph.model, tokenizer, prompts, targets, against, donors))
    if measure is None or targets is not None or against is not None:
        raise HfCotError("Give either `targets` or a `measure`, and not both.")
    rows = as_rows(graph.model, tokenizer, prompts, "prompt")
    return MeasuredPairs(graph, rows, as_rows(graph.model, tokenizer, donors, "donor"), measure)


def check_steps(steps: int) -> None:
    check_at_least(1, steps=steps)
    require(steps <= _MOST_STEPS, f"{steps:,} integration steps are past the limit of {_MOST_STEPS:,}. Use fewer.")


@suggests_keywords
def attribute_edges(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    donors: Texts,
    targets: Texts | None = None,
    *,
    against: Texts | None = None,
    measure: Measure | None = None,
    steps: int = 5,
) -> Edges:
    """Score every edge between the heads and MLPs, for the measure at the last position.

    That is the target's log-probability, its logit difference `against` a rival, or `measure(logits, indices)`: from
    logits shaped (rows, vocabulary) and those rows' places among the prompts, a number for each. Each of the
    integration `steps` costs a forward and a backward pass. One step is plain attribution patching.
    """
    check_steps(steps)
    with torch.inference_mode(False):
        tracer = Tracer(model)
        require(
            not any(weight.is_inference() for weight in model.parameters()),
            "The model was loaded under torch.inference_mode(), so it gives no gradients. Load it outside that.",
        )
        pairs = _pairs(EdgeGraph(tracer), tokenizer, prompts, donors, targets, against, measure)
        return Edges(pairs, pairs.scores(steps), tokenizer)
