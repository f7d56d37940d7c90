"""Calls a Python function on many rows of texts, on all cores. Its processes import no JAX."""

import functools
import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

import cloudpickle
import loky

from mbr_jax.errors import MbrError
from mbr_jax.progress import logger
from mbr_jax.utilities.user_code import Row

START_SECONDS = 0.5
"""Until the work is known to outlast the start of the processes, it stays in this one."""
CHUNK_SECONDS = 0.05
IDLE_SECONDS = 60

Call = Callable[[Sequence[Row]], list[float]]


class Workers:
    def __init__(self, call: Call, name: str, count: int | None):
        self._call = call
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
            # Not `map`: the pool fails with a traceback if it is stopped after `map` has cancelled its tasks.
            tasks = [self._pool.submit(_run, rows[start : start + size]) for start in range(done, len(rows), size)]
            yield from (task.result() for task in tasks)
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
            # Left to the interpreter's last clean-up, the pool would end with a traceback.
            weakref.finalize(self, self._pool.shutdown, kill_workers=True)
            self._pool.submit(_run, []).result()
        except Exception as error:  # Whatever the function holds decides how pickling fails.
            logger.warning(f"{self._name} runs on one core, since it cannot be sent to other processes: {error}")
            self._stop()
            self._count = 1

    def _stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


_sent = b""


def _receive(sent: bytes) -> None:
    global _sent
    _sent = sent
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _run(rows: Sequence[Row]) -> list[float]:
    return _received()(rows)


@functools.cache
def _received() -> Call:
    return cloudpickle.loads(_sent)
