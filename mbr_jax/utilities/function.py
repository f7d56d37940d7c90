"""A user's own function as a utility."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError
from mbr_jax.options import signature_of
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.neural import Pairs
from mbr_jax.utilities.workers import Function, Workers, import_function

FORMS = "(hypothesis, reference), (hypothesis, reference, source) or (hypothesis, source)"


class FunctionUtility(Utility[list[str]]):
    """A parameter called `source` receives the source. If that is the second of two, there is no reference."""

    def __init__(self, function: Function | str, *, lower_is_better: bool = False, workers: int | None = None):
        loaded = import_function(function) if isinstance(function, str) else function
        self.name = function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)
        self.lower_is_better = lower_is_better
        self.needs_reference, self.needs_source = _needs(loaded, self.name)
        self._workers = Workers(function, self.name, self.needs_source, workers)

    @property
    def signature(self) -> str:
        return signature_of({"utility": self.name, "better": "lower" if self.lower_is_better else "higher"})

    def prepare(self, texts: Sequence[str]) -> list[str]:
        return list(texts)

    def scores(self, texts: Sequence[str], pairs: Pairs) -> Iterator[list[float]]:
        """In order, a few at a time."""
        sides = [pairs.hyps, *[pairs.refs] * self.needs_reference, *[pairs.sources] * self.needs_source]
        return self._workers.map(list(zip(*([texts[index] for index in side.tolist()] for side in sides), strict=True)))


def _needs(function: Function, name: str) -> tuple[bool, bool]:
    """Whether it takes a reference, and a source."""
    if not callable(function):
        raise MbrError(f"the utility {name} is not a function.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Compiled functions may have none.
        return True, False
    source = {"source": ""} if "source" in signature.parameters else {}
    for texts in (2, 1) if source else (2,):
        with contextlib.suppress(TypeError):
            signature.bind(*[""] * texts, **source)
            return texts == 2, bool(source)
    raise MbrError(f"the utility {name} takes {signature}; it must take {FORMS}.")
