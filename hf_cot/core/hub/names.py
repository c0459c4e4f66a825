"""What a user types for something on the Hub: `OWNER/NAME[:VARIANT][@REVISION]`."""

import re
from pathlib import Path
from typing import NamedTuple

from hf_cot.core.errors import require

VARIANTS = "variants"
_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?::([^@/]+))?(?:@(\w[\w./-]*))?")
_STEP = re.compile(r"step-(0|[1-9][0-9]*)")


class HubName(NamedTuple):
    repo: str
    variant: str | None = None
    revision: str | None = None

    def __str__(self) -> str:
        return self.repo + (f":{self.variant}" if self.variant else "") + (f"@{self.revision}" if self.revision else "")


def hub_name(text: str, revision: str | None = None, variant: str | None = None) -> HubName | None:
    """None for a path: one that exists, or that no repo could be called. The recipe has flags for the other parts."""
    found = _NAME.fullmatch(text)
    if not found or Path(text).exists():
        return None
    for part, typed, flag in (("variant", found[2], variant), ("revision", found[3], revision)):
        require(not typed or flag in (None, typed), f"{text} names one {part}, and a flag names {flag}. Keep one.")
    return HubName(found[1], found[2] or variant, found[3] or revision)


def model_name(text: str, revision: str | None = None) -> HubName | None:
    """`main` is the default of TRL's --model_revision, so it gives way to a revision in the name."""
    name = hub_name(text, None if revision == "main" else revision)
    require(not (name and name.variant), f"Only datasets have variants, and {text} is a model. Write ID@REVISION.")
    return name


def variant_folder(variant: str | None) -> str:
    """Where a repo keeps a variant's files, as a prefix. The dataset without a name is at the top."""
    if variant in (None, "default"):
        return ""
    require(
        re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,59}", str(variant)),
        f"{variant!r} cannot name a variant. Use up to 60 lower-case letters, digits, dots, hyphens and underscores.",
    )
    require(
        not re.search(r"(^|-)(cot|direct)$", str(variant)),
        f"`{variant}` is the name of a config of prompts and completions, which every variant has. Name the variant "
        "without `cot` or `direct`; --reasoning chooses between them.",
    )
    return f"{VARIANTS}/{variant}/"


def step_revision(step: int) -> str:
    return f"step-{step}"


def revision_steps(revisions: list[str]) -> list[int]:
    """The steps of those revisions that are checkpoints, in order."""
    return sorted(int(found[1]) for found in map(_STEP.fullmatch, revisions) if found)
