"""A run's model, loaded for analysis together with the graph that it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_cot.analysis.facts import Reader, SymbolReader
from hf_cot.analysis.text_reader import TwoHopReader
from hf_cot.data.chains import ChainDataset
from hf_cot.data.provenance import other_dataset, recorded_dataset
from hf_cot.errors import HfCotError, require
from hf_cot.models.bars import without_library_bars
from hf_cot.models.loading import default_device
from hf_cot.models.saved import load_run_model, open_weights
from hf_cot.runs import ANALYSES, Run

FORMAT_VERSION = 1
_LOGITS_AT_ONCE = 1 << 22
# By task and style.
_READERS: dict[tuple[str, str], Callable[[ChainDataset, Any], Reader]] = {
    ("composition", "symbols"): SymbolReader,
    ("twohop", "plain"): TwoHopReader,
}


@dataclass(frozen=True)
class Subject:
    run: Run
    weights: Path
    data: ChainDataset
    model: Any
    tokenizer: Any
    reader: Reader

    @property
    def cot(self) -> bool:
        return self.run.settings["reasoning"] == "cot"

    @property
    def name(self) -> str:
        return self.run.name_of(self.weights)

    @property
    def step(self) -> int:
        step = self.run.step_of(self.weights)
        return self.run.train_results()["train_steps"] if step is None else step

    @property
    def results_folder(self) -> Path:
        own = self.data.fingerprint == self.run.dataset["fingerprint"]
        return self.run.results_folder / ANALYSES / (self.name if own else f"{self.name}-{self.data.fingerprint[:8]}")

    def header(self) -> dict[str, Any]:
        """What every saved analysis starts with."""
        about = {"step": self.step, "reasoning": self.run.settings["reasoning"], "dataset": self.data.fingerprint}
        return {"format_version": FORMAT_VERSION, **about}

    def symbols(self, analysis: str) -> SymbolReader:
        if not isinstance(self.reader, SymbolReader):
            raise HfCotError(f"{analysis} needs one token for each entity. Use a run that was trained on symbols.")
        return self.reader

    @torch.no_grad()
    def log_probabilities(self, rows: Tensor, last: int) -> Tensor:
        """(rows, last, vocabulary): the next token after each of the `last` final positions."""
        size = max(1, min(1024, _LOGITS_AT_ONCE // (rows.shape[1] * len(self.tokenizer))))
        parts = (self.model(part.to(self.model.device), use_cache=False).logits[:, -last:] for part in rows.split(size))
        return torch.cat([logits.float().log_softmax(-1).cpu() for logits in parts])


def check_can_be_analysed(run: Run) -> None:
    kind = run.dataset["task"], run.settings["chain_style"]
    require(
        kind in _READERS,
        "This analysis follows the entities of a graph in symbols, or of two-hop questions, and the run's task is "
        f"{kind[0]}, written as {kind[1]}. For single prompts of any model, use `hf-cot lens`.",
    )


def open_subject(weights: Path, dataset: str | None = None, trust_remote_code: bool = False) -> Subject:
    run = open_weights(weights)
    check_can_be_analysed(run)
    data = other_dataset(dataset, run.dataset) if dataset else recorded_dataset(run.dataset, run.folder)
    with without_library_bars():
        model, tokenizer = load_run_model(run, weights, default_device(), trust_remote_code)
    reader = _READERS[run.dataset["task"], run.settings["chain_style"]](data, tokenizer)
    return Subject(run, weights, data, model, tokenizer, reader)
