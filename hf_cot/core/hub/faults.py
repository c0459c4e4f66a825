"""Each way in which the Hub can fail, as a message with its cause and its fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors

from hf_cot.core.errors import HfCotError, first_line
from hf_cot.core.hub.names import HubName

LOG_IN = "Run `hf auth login`, or set HF_TOKEN"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """transformers, peft and the Hub client each wrap the error below them."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_rate_limit(error: BaseException) -> bool:
    return any(isinstance(each, errors.HfHubHTTPError) and each.response.status_code == 429 for each in causes(error))


def _refusal(error: errors.HfHubHTTPError, name: HubName, writing: bool) -> str | None:
    status, repo = error.response.status_code, name.repo
    said = f" ({' '.join(error.server_message.split())})" if error.server_message else ""
    if isinstance(error, errors.GatedRepoError):
        return f"{repo} is gated. Ask for access on its Hub page. Then: {LOG_IN}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no revision {name.revision}. Its Hub page lists its branches and tags."
    bare_404 = status == 404 and not isinstance(error, errors.EntryNotFoundError)  # as a mirror answers
    if (isinstance(error, errors.RepositoryNotFoundError) or bare_404) and not writing:
        return f"There is no folder or Hub repo {repo}. Check the name. If the repo is private: {LOG_IN}."
    if status == 401:
        return f"The Hub did not accept the token for {repo}. {LOG_IN} to a valid one."
    if status == 403 and writing:
        return f"The token may not write to {repo}{said}. Use a write token, and a namespace that you belong to."
    if status == 403:
        return f"The token may not read {repo}. Give it that right in the Hub's settings."
    if status == 412:
        return f"{repo} was changed by someone else during the push. Push again."
    if status == 429:
        wait = error.response.headers.get("Retry-After", "")
        when = f"in {int(wait):,} seconds" if wait.isdecimal() else "when the limit has passed"
        return f"The Hub is limiting your requests (429) for {repo}{said}. Try again {when}."
    if status >= 500:
        return f"The Hub had an error of its own ({status}) on {repo}. Try again later."
    if status != 404 and error.server_message:
        return f"The Hub refused a request for {repo} ({status}): {error.server_message}"
    return None


def explain(error: BaseException, name: HubName, writing: bool = False, uncached: str | None = None) -> str | None:
    """None if the Hub is not the cause. `uncached` says why the cache cannot stand in for it."""
    uncached = "" if writing else f", and {uncached or f'{name} is neither a folder nor in the cache'}"
    for cause in causes(error):
        if isinstance(cause, errors.HfHubHTTPError) and (message := _refusal(cause, name, writing)):
            return message
        if isinstance(cause, errors.HFValidationError):
            return f"{name.repo!r} is not a repo id. Write OWNER/NAME, in up to 96 letters, digits, `-`, `_` and `.`."
        if isinstance(cause, ValueError) and str(cause).startswith("Invalid metadata"):
            return f"{' '.join(str(cause).split())} Fix the card of {name.repo}."
        if isinstance(cause, errors.OfflineModeIsEnabled):
            return f"HF_HUB_OFFLINE is set{uncached}. Unset it, and try again."
        # By name, as releases of the Hub client use different HTTP libraries.
        if any(kind.__name__ == "TransportError" for kind in type(cause).__mro__):
            return f"The connection to the Hub failed ({first_line(cause)}){uncached}. Check the network."
    if any(isinstance(cause, errors.LocalEntryNotFoundError) for cause in causes(error)):
        return f"The Hub cannot be reached{uncached}. Check the network and HF_HUB_OFFLINE, and try again."
    return None


@contextmanager
def hub_faults(name: HubName, writing: bool = False, uncached: str | None = None) -> Iterator[None]:
    try:
        yield
    except HfCotError:
        raise
    except Exception as error:  # the Hub client, its HTTP library and its uploader share no narrower base
        other = f"The {'push to' if writing else 'pull of'} {name} failed ({first_line(error)}). Try again."
        raise HfCotError(explain(error, name, writing, uncached) or other) from None
