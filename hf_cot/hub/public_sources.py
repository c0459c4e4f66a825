"""Whether a run was made only from what anybody can read already."""

import os

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from hf_cot.core.hub.faults import hub_faults
from hf_cot.core.hub.names import hub_name
from hf_cot.store.runs import RunRecord


def _is_public(name: str, kind: str) -> bool:
    on_hub = hub_name(name)
    if not on_hub:
        return False
    with hub_faults(on_hub):
        try:
            info = HfApi().repo_info(on_hub.repo, repo_type=kind, token=False)
        except RepositoryNotFoundError:
            return False
    return not info.private and not info.gated


def has_public_sources(run: RunRecord) -> bool:
    """Its rows and its base model are open on the Hub, and it took nothing from an earlier run or a local file.

    The demo's graph, which has no name, is public too.
    """
    settings, source = run.settings, run.dataset["source"]
    of_method = (settings[flag] for flag in run.dataset["method_flags"])
    reads_files = any(isinstance(value, str) and os.path.exists(value) for value in of_method)
    has_local_rows = source["name"] and not source["revision"]
    has_local_sources = run.sources.keys() - {"base_commit"}  # such as a plug-in, which may read anything
    if has_local_rows or has_local_sources or reads_files or settings["init_from"] or settings["hub_private_repo"]:
        return False
    named = [(source["name"], "dataset"), (settings["model_name_or_path"], "model")]
    return all(_is_public(name, kind) for name, kind in named if name)
