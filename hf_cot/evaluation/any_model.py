"""A model that is no run, with a dataset, in the form in which an analysis takes a run."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_cot.core.blocks import Record
from hf_cot.core.hub.names import model_name
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import describe, locate_dataset, read_dataset
from hf_cot.evaluation.lineage import for_other_model
from hf_cot.evaluation.run import Run
from hf_cot.models.identity import model_identity
from hf_cot.models.saved import SavedModel, belongs_to_run, holds_model
from hf_cot.plugins.method import DEFAULT_METHOD
from hf_cot.store.layout import ANALYSES
from hf_cot.store.pull import pulled_record
from hf_cot.store.runs import SCORING, RunRecord
from hf_cot.store.sources import plugin_code


def is_other_model(name: str) -> bool:
    """Whether it names a model, in a folder or on the Hub, that is no run."""
    if model_name(name):
        return not pulled_record(name)
    folder = Path(name).expanduser()
    return holds_model(folder) and not belongs_to_run(folder)


def sources_of_model(name: str, data: ChainDataset) -> dict[str, str]:
    """As a run's `sources`, for a model that is no run."""
    return {f"model_{key}": value for key, value in model_identity(name).items()} | plugin_code(*data.task_names)


def result_identity(name: str, data: ChainDataset, *more: Any) -> str:
    """For a folder's name. Two models may share the last part of their names, and one name may get other weights."""
    return hashlib.sha256(json.dumps([name, data.fingerprint, SCORING, *more]).encode()).hexdigest()[:8]


def _chains(dataset: str | list[Record]) -> ChainDataset:
    if isinstance(dataset, str):
        return read_dataset(locate_dataset(dataset)[0])
    typed = pa.concat_tables([CHAIN_SCHEMA.empty_table(), table_of(dataset)], promote_options="permissive")
    return ChainDataset({"train": typed})


class AnyModel(Run):
    """It is asked with the CoT prompt. Its `folder` is where its results go."""

    def __init__(
        self, name: str, dataset: str | list[Record], trust_remote_code: bool, style: str | None = None
    ) -> None:
        """The `dataset` is a name, or rows that are in no folder."""
        self.name = name if model_name(name) else str(Path(name).expanduser().resolve())
        self.tests = dataset if isinstance(dataset, str) else None
        self.trust_remote_code, self.step = trust_remote_code, 0
        data = replace(_chains(dataset), run_style=style)
        self.chains = for_other_model(self.name, data)
        sources = sources_of_model(self.name, data)
        self.identity = result_identity(self.name, data, sources)
        self.folder = Path("outputs", ANALYSES, f"{Path(self.name).name}-{self.identity}")
        self.settings = {"model_name_or_path": self.name, "reasoning": "cot", "chain_style": data.style}
        self.settings |= {"method": DEFAULT_METHOD, "same_prompt": False, "close_thinking": True}
        rows = describe(data) | {"example": {"max_new_tokens": 0}}
        self.record = RunRecord(self.folder, self.settings, rows, sources=sources)
        self.saved = SavedModel(self.name, trust_remote_code, typed=name)
