"""How a program ends on a mistake that its user can fix."""

import atexit
import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hf_cot.core.errors import HfCotError, first_line


@contextmanager
def clean_exit() -> Iterator[None]:
    """End the program with one line, and no traceback, on a mistake that the user can fix."""
    # With torch and transformers loaded, Python's last search for cycles would take a second.
    atexit.register(gc.freeze)
    try:
        yield
    except HfCotError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if not error.errno:
            raise
        print(f"Error: {error.filename or 'A file'}: {error.strerror}. Check the path and the disk.", file=sys.stderr)
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        print(
            f"Error: Memory ran out ({first_line(error):.200}). Lower the batch size, or the model's.", file=sys.stderr
        )
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
