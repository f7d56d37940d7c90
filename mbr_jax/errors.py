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
