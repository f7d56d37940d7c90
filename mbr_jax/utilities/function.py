"""A user's own function as a utility."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError
from mbr_jax.options import signature_of
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.neural import Pairs
from mbr_jax.utilities.user_code import Function, Named, call, imported
from mbr_jax.utilities.workers import Workers

FORMS = "(hypothesis, reference), (hypothesis, reference, source) or (hypothesis, source)"


class FunctionUtility(Utility[list[str]]):
    """A parameter called `source` or `src` receives the source. If that is one of two, there is no reference."""

    def __init__(self, function: Function | str, *, lower_is_better: bool = False, workers: int | None = None):
        portable = Named.find(function) if isinstance(function, str) else function
        self.name = function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)
        self.lower_is_better = lower_is_better
        self._roles, keyword = _roles(imported(portable) if isinstance(portable, Named) else portable, self.name)
        self.needs_reference, self.needs_source = "refs" in self._roles, "sources" in self._roles
        self._workers = Workers(functools.partial(call, portable, self.name, keyword), self.name, workers)

    @property
    def signature(self) -> str:
        return signature_of({"utility": self.name, "better": "lower" if self.lower_is_better else "higher"})

    def prepare(self, texts: Sequence[str]) -> list[str]:
        return list(texts)

    def scores(self, texts: Sequence[str], pairs: Pairs) -> Iterator[list[float]]:
        """In order, a few at a time."""
        sides = ([texts[index] for index in getattr(pairs, role).tolist()] for role in self._roles)
        return self._workers.map(list(zip(*sides, strict=True)))


def _roles(function: Function, name: str) -> tuple[list[str], str | None]:
    """The fields of `Pairs` that its arguments are, and the keyword of the last if it needs one."""
    if not callable(function):
        raise MbrError(f"the utility {name} is not a function.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Compiled functions may have none.
        return ["hyps", "refs"], None
    source = next((parameter for parameter in signature.parameters if parameter in ("source", "src")), None)
    others = [parameter for parameter in signature.parameters if parameter != source]
    pair = ["refs", "hyps"] if others and others[0].startswith("ref") else ["hyps", "refs"]
    for roles in (pair, ["hyps"]) if source else (pair,):
        with contextlib.suppress(TypeError):
            signature.bind(*roles, **{source: ""} if source else {})
            return [*roles, *["sources"] * bool(source)], source
        if source and (place := list(signature.parameters).index(source)) < len(roles):
            with contextlib.suppress(TypeError):
                signature.bind(*roles, source)
                return [*roles[:place], "sources", *roles[place:]], None
    raise MbrError(f"the utility {name} takes {signature}; it must take {FORMS}.")
