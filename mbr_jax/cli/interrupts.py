"""Turns Ctrl-C and SIGTERM into an exception, so that a run ends through its usual clean-up."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class Interrupted(BaseException):
    """Its argument is the signal's number."""


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)

    def resend(swallowed: Any) -> None:
        """Python drops an exception raised in a callback of the garbage collector, and JAX installs one."""
        if not isinstance(swallowed.exc_value, Interrupted):
            return report(swallowed)
        timer = threading.Timer(0.05, os.kill, (os.getpid(), swallowed.exc_value.args[0]))
        timer.daemon = True
        timer.start()

    handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    report, sys.unraisablehook = sys.unraisablehook, resend
    try:
        yield
    finally:
        sys.unraisablehook = report
        for number, handler in handlers.items():
            signal.signal(number, handler)
