"""The settings of every command that generates."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from hf_cot.core.errors import require
from hf_cot.plugins.settings import setting

SERVER_KEY = "HF_COT_SERVER_KEY"
BATCH_SIZE = 32


def server_address(typed: str) -> str:
    return typed.rstrip("/") + ("" if urlsplit(typed).path.strip("/") else "/v1")


@dataclass(frozen=True, kw_only=True)
class GenerationSettings:
    batch_size: int | None = setting(None, at_least=1)
    """Rows, or requests to a server, at a time. Default: the run's, or 32 and more rows if memory holds them."""
    server: str | None = None
    """Generate through this server with the OpenAI completions protocol. Its key is read from HF_COT_SERVER_KEY."""
    server_model: str | None = None
    """The server's name for the model. Default: the name or the path that the model is given by."""

    def __post_init__(self) -> None:
        require(self.server is not None or not self.server_model, "--server-model needs --server. Add that.")
        if self.server is not None:
            require(
                re.fullmatch(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:/[^\s?#@]*)?", self.server),
                f"--server takes an address such as http://localhost:8000/v1, with no key in it. Set {SERVER_KEY}.",
            )
