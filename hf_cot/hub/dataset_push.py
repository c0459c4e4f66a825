"""A dataset folder as a variant of a dataset repo. The repo's other variants, and its owner's text, stay."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.files import json_text, read_json, read_record, write_json
from hf_cot.core.hub.local_paths import with_short_sources
from hf_cot.core.hub.names import HubName, variant_folder
from hf_cot.data.card import CONFIG_FOLDERS, card_configs, dataset_card
from hf_cot.data.folder import FORMAT_VERSION, MANIFEST, TEACHER_QUESTIONS, parquet_files, read_dataset
from hf_cot.hub.repo import BLANK, CARD, Files, Repo
from hf_cot.plugins.builds import source_names

# Left in a folder that was pushed, so that the runs trained on it can name it on the Hub.
_RECEIPT = ".hf_cot_pushed.json"
# The end mark holds a hash of the section, so no row that is quoted inside can end it early.
_SECTION = re.compile(r"<!-- hf_cot (\S+) (\w+) -->\n.*?<!-- end \2 -->\n*", re.DOTALL)


def published_as(folder: Path, fingerprint: str) -> HubName | None:
    receipt = read_json(folder / _RECEIPT) if (folder / _RECEIPT).is_file() else {}
    return HubName(*receipt["name"]) if receipt.get("fingerprint") == fingerprint else None


def _card(text: str, place: str) -> DatasetCard:
    try:
        return DatasetCard(text)
    except Exception as error:  # YAML's errors, and the card class's own
        raise HfCotError(f"The metadata of {place} is not valid ({first_line(error)}). Fix it.") from None


def _section(variant: str | None, body: str, command_name: str) -> str:
    if variant:
        configs = ", ".join(f"`{name}`" for name in (variant, f"{variant}-cot", f"{variant}-direct"))
        about = f"Here the configs are {configs}. hf_cot knows it as `{command_name}`."
        body = f"<details><summary>Variant <code>{variant}</code></summary>\n\n{about}\n\n{body}\n\n</details>"
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"<!-- hf_cot {variant or 'default'} {digest} -->\n\n{body}\n\n<!-- end {digest} -->\n\n"


class DatasetPush:
    """The folder's rows are checked against its manifest before anything is sent."""

    def __init__(self, folder: Path, variant: str | None) -> None:
        self.prefix = variant_folder(variant)
        self.folder, self.variant = folder, variant if self.prefix else None
        self.data = data = read_dataset(folder)
        names = parquet_files(data.splits) + ([TEACHER_QUESTIONS] if len(data.teacher_questions) else [])
        for name in names:
            require((folder / name).is_file(), f"{folder} has lost {name}. Build it again with --overwrite.")
        manifest = with_short_sources(json_text(read_json(folder / MANIFEST)), source_names(data.build))
        self.rows: dict[str, Path | bytes] = {self.prefix + name: folder / name for name in names}
        self.rows[self.prefix + MANIFEST] = manifest.encode()
        text = (folder / CARD).read_text(encoding="utf-8") if (folder / CARD).is_file() else dataset_card(data)
        self.card = _card(with_short_sources(text, source_names(data.build)), str(folder / CARD))

    def _joined_card(self, repo_id: str, there: DatasetCard | None) -> str:
        old: dict[str, Any] = there.data.to_dict() if there else {}
        ours = card_configs(self.data, self.variant)
        names = {config["config_name"] for config in ours}
        others = [config for config in old.get("configs", []) if config["config_name"] not in names]
        # datasets would hold the new rows to the sizes and columns that another tool listed for these configs.
        listed = old.pop("dataset_info", [])
        listed = listed if isinstance(listed, list) else [listed]
        old["dataset_info"] = [info for info in listed if info.get("config_name", "default") not in names] or None
        # The Hub's viewer opens the first config.
        configs = sorted([*others, *ours], key=lambda c: (c["config_name"] not in CONFIG_FOLDERS, c["config_name"]))
        configs.sort(key=lambda config: config["config_name"] != "default")
        metadata = DatasetCardData(**self.card.data.to_dict() | old | {"configs": configs})

        text = there.text.strip() + "\n\n" if there else ""
        section = _section(self.variant, self.card.text.strip(), str(HubName(repo_id, self.variant)))
        spans = {found[1]: found.span() for found in _SECTION.finditer(text)}
        place = len(text) if self.variant else min((start for start, _ in spans.values()), default=len(text))
        start, end = spans.get(self.variant or "default", (place, place))
        body = (text[:start] + section + text[end:]).strip()
        return str(DatasetCard(f"---\n{metadata.to_yaml()}\n---\n\n{body}\n"))

    def files(self, repo_id: str, there: DatasetCard | None = None) -> Files:
        return self.rows | {CARD: self._joined_card(repo_id, there).encode()}

    def _check_place(self, repo: Repo, head: str, present: list[str], overwrite: bool) -> list[str]:
        """Gives the splits of the dataset that is there now."""
        name = HubName(repo.id, self.variant)
        require(
            overwrite or set(present) <= BLANK or any(path.endswith(MANIFEST) for path in present),
            f"{repo.id} holds a dataset that hf_cot did not push. Choose another repo id, or pass --overwrite.",
        )
        if self.prefix + MANIFEST not in present:
            return []
        with repo.fetched(self.prefix + MANIFEST, head) as path:
            manifest = read_record(path, FORMAT_VERSION)
        require(
            overwrite or manifest["fingerprint"] == self.data.fingerprint,
            f"{name} holds other rows. Add these beside them as {repo.id}:VARIANT, or pass --overwrite.",
        )
        return list(manifest["splits"])

    def push(self, repo: Repo, overwrite: bool) -> Files:
        head = repo.branches()["main"]
        present, there = repo.files(head), None
        earlier_splits = self._check_place(repo, head, present, overwrite)
        if CARD in present:
            with repo.fetched(CARD, head) as path:
                there = _card(path.read_text(encoding="utf-8"), f"the card of {repo.id}")
        files = self.files(repo.id, there)
        own = {self.prefix + name for name in (*parquet_files(earlier_splits), TEACHER_QUESTIONS)}
        message = f"Add the variant {self.variant}" if self.variant else "Add the dataset"
        commit = repo.commit("main", head, files, own.__contains__, message)
        with suppress(OSError):  # a read-only folder can be pushed too
            receipt = {"name": HubName(repo.id, self.variant, commit), "fingerprint": self.data.fingerprint}
            write_json(self.folder / _RECEIPT, receipt)
        return files
