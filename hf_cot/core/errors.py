"""The one exception that commands show as a message, without a traceback."""


class HfCotError(ValueError):
    """Something the user can fix. The message gives the cause and the fix."""

    exit_code = 1


def require(condition: object, message: str) -> None:
    """Raise `HfCotError(message)` unless the condition holds."""
    if not condition:
        raise HfCotError(message)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
