"""Outputs on disk, so that a command that was stopped generates only the others."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_cot.core.notices import notify


class KeptOutputs:
    """A line for each output, under a hash of what gave it. Several processes may add to one file."""

    def __init__(self, path: Path, origin: Any) -> None:
        """`origin` is JSON that names all that decides an output, apart from its prompt."""
        self.path, self.origin = path, self.key(origin)
        self.earlier: dict[str, list[Any]] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # a kill may have cut it
                origin, key, output = json.loads(line)
                if origin == self.origin:
                    self.earlier[key] = output
        if self.earlier:
            notify(f"Found {len(self.earlier):,} outputs of these weights from before.")

    @staticmethod
    def key(*parts: Any) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def add(self, outputs: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = ("\n" + json.dumps([self.origin, key, output]) for key, output in outputs.items())
        with self.path.open("ab") as file:
            file.write("".join(lines).encode())
