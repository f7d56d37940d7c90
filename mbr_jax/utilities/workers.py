"""Calls a Python function on many rows of texts, on all cores. Its processes import no JAX."""

import contextlib
import functools
import importlib.util
import math
import os
import pkgutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from mbr_jax.errors import MbrError
from mbr_jax.progress import logger

START_SECONDS = 0.5
"""Until the work is known to outlast the start of the processes, it stays in this one."""
CHUNK_SECONDS = 0.05
IDLE_SECONDS = 60

Function = Callable[..., Any]
Row = tuple[str, ...]


@functools.cache
def import_function(name: str) -> Function:
    """`file.py:function` or `module:function`."""
    place, _, attribute = name.rpartition(":")
    path = Path(place).expanduser()
    # As for a script, what lies beside it can be imported.
    if (folder := str(path.resolve().parent if path.suffix == ".py" else os.getcwd())) not in sys.path:
        sys.path.append(folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if path.suffix != ".py":
                return pkgutil.resolve_name(name)
            spec: Any = importlib.util.spec_from_file_location(f"mbr_jax_utility_{path.stem}", path)
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return functools.reduce(getattr, attribute.split("."), module)  # type: ignore[return-value]
    except Exception as error:  # Importing runs the user's code.
        raise MbrError(f"cannot import the utility {name}: {type(error).__name__}: {error}") from error


class Workers:
    def __init__(self, function: Function | str, name: str, with_source: bool, count: int | None):
        """A function that is named is imported by each process; any other is sent to them."""
        self._call = functools.partial(_call, function, name, with_source)
        self._name, self._count = name, count or loky.cpu_count()
        self._pool: loky.ProcessPoolExecutor | None = None
        self._seconds, self._calls = 0.0, 0

    def map(self, rows: Sequence[Row]) -> Iterator[list[float]]:
        """The results in order, a few at a time."""
        done = 0
        while done < len(rows) and not self._spreads(len(rows) - done):
            chunk, start = rows[done : done + min(self._chunk_size, self._calls + 1)], time.perf_counter()
            results = self._call(chunk)
            self._seconds, self._calls = self._seconds + time.perf_counter() - start, self._calls + len(chunk)
            done += len(chunk)
            yield results
        if done == len(rows) or self._pool is None:
            return
        size = min(self._chunk_size, math.ceil((len(rows) - done) / self._count / 2))
        try:
            yield from self._pool.map(_run, [rows[start : start + size] for start in range(done, len(rows), size)])
        except BaseException as error:
            self._stop()
            if isinstance(error, loky.BrokenProcessPool):
                raise MbrError(f"a process died in {self._name}; try --workers 1, which needs less memory.") from error
            raise

    @property
    def _chunk_size(self) -> int:
        return max(int(CHUNK_SECONDS * self._calls / max(self._seconds, 1e-9)), 1)

    def _spreads(self, left: int) -> bool:
        expected = left * self._seconds / max(self._calls, 1)
        if self._count == 1 or expected < CHUNK_SECONDS / 5:
            return False
        if self._pool is None and self._seconds + expected > START_SECONDS:
            self._start()
        return self._pool is not None

    def _start(self) -> None:
        # Each has one core, so the libraries in it need no threads.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        try:
            sent = (cloudpickle.dumps(self._call),)
            self._pool = loky.ProcessPoolExecutor(
                self._count, timeout=IDLE_SECONDS, initializer=_receive, initargs=sent, env=threads
            )
            self._pool.submit(_run, []).result()
        except Exception as error:  # Whatever the function holds decides how pickling fails.
            logger.warning(f"{self._name} runs on one core, since it cannot be sent to other processes: {error}")
            self._stop()
            self._count = 1

    def _stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


def _call(function: Function | str, name: str, with_source: bool, rows: Sequence[Row]) -> list[float]:
    """With `with_source`, the last text of a row is passed as `source`."""
    function = import_function(function) if isinstance(function, str) else function
    results = []
    # What it prints must not land among the results.
    with contextlib.redirect_stdout(sys.stderr):
        for row in rows:
            try:
                value = function(*row[:-1], source=row[-1]) if with_source else function(*row)
                finite = hasattr(value, "__float__") and abs(float(value)) < 1e38
            except Exception as error:  # It is the user's code.
                raise MbrError(f"{name} raised {type(error).__name__}: {error}, on {_shown(row)}.") from error
            if not finite:
                raise MbrError(f"{name} returned {value!r:.60} for {_shown(row)}; it must return a finite number.")
            results.append(float(value))
    return results


def _shown(row: Row) -> str:
    return " and ".join(f"{text[:60]!r}" for text in row)


_sent = b""


def _receive(sent: bytes) -> None:
    global _sent
    _sent = sent
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run(rows: Sequence[Row]) -> list[float]:
    return _received()(rows)


@functools.cache
def _received() -> Callable[[Sequence[Row]], list[float]]:
    return cloudpickle.loads(_sent)
