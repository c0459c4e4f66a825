"""A run's model, loaded for analysis together with the graph that it was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from hf_cot.analysis.facts import Reader, RestatedReader, SymbolReader
from hf_cot.analysis.text_reader import TwoHopReader, WordsReader
from hf_cot.data.chains import ChainDataset
from hf_cot.data.provenance import other_dataset, recorded_dataset
from hf_cot.errors import require
from hf_cot.models.bars import without_library_bars
from hf_cot.models.loading import default_device
from hf_cot.models.saved import load_run_model, open_weights
from hf_cot.runs import ANALYSES, Run
from hf_cot.saved_analyses import FORMAT_VERSION

_LOGITS_AT_ONCE = 1 << 22
# The styles of a graph that each analysis reads. Bounds and the mask test need the bridge straight after the question.
_STYLES = {"blame": ("symbols", "restated"), "bounds": ("symbols",), "mask": ("symbols",)}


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
        check_can_be_analysed(self.run, analysis)
        return cast(SymbolReader, self.reader)

    @torch.no_grad()
    def log_probabilities(self, rows: Tensor, last: int) -> Tensor:
        """(rows, last, vocabulary): the next token after each of the `last` final positions."""
        size = max(1, min(1024, _LOGITS_AT_ONCE // (rows.shape[1] * len(self.tokenizer))))
        parts = (self.model(part.to(self.model.device), use_cache=False).logits[:, -last:] for part in rows.split(size))
        return torch.cat([logits.float().log_softmax(-1).cpu() for logits in parts])


def _style(run: Run) -> str:
    """With no steps there is nothing to restate."""
    style = run.settings["chain_style"]
    return "symbols" if style == "restated" and run.settings["reasoning"] == "direct" else style


def check_can_be_analysed(run: Run, analysis: str = "circuit") -> None:
    task, style = run.dataset["task"], _style(run)
    require(
        task in ("composition", "twohop"),
        f"This analysis follows the entities of a graph, or of two-hop questions, and the run's task is {task}. "
        "For single prompts of any model, use `hf-cot lens`.",
    )
    styles = _STYLES.get(analysis, (style,))
    require(
        style in styles,
        f"`{analysis}` needs a graph in the style {' or '.join(styles)}, with one token for each entity, and this run "
        f"is {task} in the style {style}. Use such a run.",
    )


def _reader(run: Run, data: ChainDataset, tokenizer: Any) -> Reader:
    if run.dataset["task"] == "twohop":
        return TwoHopReader(data, tokenizer)
    if _style(run) == "words":
        return WordsReader(data, tokenizer, run.settings["reasoning"] == "cot")
    return (RestatedReader if _style(run) == "restated" else SymbolReader)(data, tokenizer)


def open_subject(weights: Path, dataset: str | None = None, trust_remote_code: bool = False) -> Subject:
    run = open_weights(weights)
    check_can_be_analysed(run)
    data = other_dataset(dataset, run.dataset) if dataset else recorded_dataset(run.dataset, run.folder)
    with without_library_bars():
        model, tokenizer = load_run_model(run, weights, default_device(), trust_remote_code)
    return Subject(run, weights, data, model, tokenizer, _reader(run, data, tokenizer))
