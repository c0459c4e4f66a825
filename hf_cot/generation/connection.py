"""Requests to the one server that the user named: through no proxy, after no redirect, and with no other key."""

import os
from typing import Any

import urllib3

from hf_cot.core.errors import HfCotError, require
from hf_cot.generation.settings import SERVER_KEY, server_address

# The waits double from one second to eight, unless the server names one.
RETRY = urllib3.Retry(
    total=8,
    allowed_methods=None,
    status_forcelist=(408, 429, *range(500, 600)),
    backoff_factor=0.5,
    backoff_max=8,
    retry_after_max=60,
    raise_on_status=False,
)
_LISTING_RETRIES, _LISTING_SECONDS, _GENERATING_SECONDS = 3, 60, 3600


class Refused(HfCotError):
    """The server does not take a request of this form."""


class Connection:
    def __init__(self, address: str, at_once: int) -> None:
        self.url, self.key = server_address(address), os.environ.get(SERVER_KEY, "").strip()
        require(self.key.isascii() and self.key.isprintable(), f"{SERVER_KEY} has characters that no key has. Fix it.")
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.pool = urllib3.PoolManager(headers=headers, maxsize=at_once)

    def get(self, path: str) -> Any:
        """`path` is relative to the server's root, and not to its `/v1`, if it begins with a slash."""
        return self._json("GET", path, retries=RETRY.new(total=_LISTING_RETRIES), timeout=_LISTING_SECONDS)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        return self._json("POST", path, json=body, retries=RETRY, timeout=_GENERATING_SECONDS)

    def _json(self, method: str, path: str, **options: Any) -> Any:
        url = self.url.removesuffix("/v1") + path if path.startswith("/") else f"{self.url}/{path}"
        try:
            response = self.pool.request(method, url, redirect=False, **options)
            if response.status == 200:
                return response.json()
        except (urllib3.exceptions.HTTPError, ValueError) as error:  # a reply that is no JSON raises the second
            raise HfCotError(self._failure(str(getattr(error, "reason", error)))) from None
        cause = f"{response.status}: {response.data.decode(errors='replace')}"
        if location := response.get_redirect_location():
            raise HfCotError(self._failure(f"it redirects to {location}", "If you trust that address, name it."))
        if response.status in (401, 403):
            raise HfCotError(self._failure(cause, f"Set {SERVER_KEY} to its key."))
        raise (Refused if response.status in (400, 404, 422) else HfCotError)(self._failure(cause))

    def _failure(self, cause: str, fix: str = "Check the server, then run this again.") -> str:
        cause = " ".join((cause.replace(self.key, "***") if self.key else cause).split())
        return f"A request to {self.url} failed ({cause:.300}), so nothing was scored. {fix}"
