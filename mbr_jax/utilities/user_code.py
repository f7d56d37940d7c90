"""Imports and calls a user's function, and turns whatever it does wrong into a message. Imports no JAX."""

import contextlib
import dataclasses
import functools
import os
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from mbr_jax.errors import MbrError

Function = Callable[..., Any]
Row = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Named:
    """`file.py:function` or `module:function`. A file is read once, so that all processes run the same version."""

    name: str
    path: Path | None = None
    code: bytes = b""

    @classmethod
    def find(cls, name: str) -> Self:
        path = Path(name.rpartition(":")[0]).expanduser().absolute()
        # As for a script, what lies beside it can be imported.
        if (folder := str(path.parent)) not in sys.path:
            sys.path.append(folder)
        with _importing(name):
            return cls(name, path, path.read_bytes()) if path.suffix == ".py" else cls(name)


@functools.cache
def imported(named: Named) -> Function:
    with _importing(named.name), _printing_to_stderr():
        if named.path is None:
            return pkgutil.resolve_name(named.name)
        module = types.ModuleType(f"mbr_jax_utility_{named.path.stem}")
        sys.modules[module.__name__], module.__file__ = module, str(named.path)
        exec(compile(named.code, named.path, "exec"), vars(module))
        return functools.reduce(getattr, named.name.rpartition(":")[2].split("."), module)  # type: ignore[return-value]


def call(function: Function | Named, name: str, keyword: str | None, rows: Sequence[Row]) -> list[float]:
    """With a `keyword`, the last text of a row is passed under it."""
    function = imported(function) if isinstance(function, Named) else function
    results = []
    with _printing_to_stderr():
        for row in rows:
            try:
                value = function(*row[:-1], **{keyword: row[-1]}) if keyword else function(*row)
                finite = hasattr(value, "__float__") and abs(float(value)) < 1e38
            except (Exception, SystemExit) as error:
                raise MbrError(f"{name} raised {type(error).__name__}: {error}, on {_shown(row)}.") from error
            if not finite:
                raise MbrError(f"{name} returned {value!r:.60} for {_shown(row)}; it must return a finite number.")
            results.append(float(value))
    return results


def _shown(row: Row) -> str:
    return " and ".join(f"{text[:60]!r}" for text in row)


@contextlib.contextmanager
def _importing(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise MbrError(f"cannot import the utility {name}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What it prints, or a program that it starts, must not land among the results."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
