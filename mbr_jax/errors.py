"""The one exception that users are meant to see."""

import contextlib
from collections.abc import Iterator


class MbrError(ValueError):
    """A fault that the user can fix. Its message names the cause and the remedy."""


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Prefixes the errors raised inside with a place, such as a file and line."""
    try:
        yield
    except MbrError as error:
        raise MbrError(f"{where}: {error}") from error


@contextlib.contextmanager
def parsing(name: str) -> Iterator[None]:
    """Blames the file for whatever its parser raises: libraries share no exception for damaged input."""
    try:
        yield
    except (MbrError, MemoryError):
        raise
    except KeyError as error:
        raise MbrError(f"{name} lacks the entry {error}; it is damaged or of another kind.") from error
    except Exception as error:
        raise MbrError(f"{name} cannot be read ({error}); download or copy it again.") from error
