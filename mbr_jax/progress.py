"""Progress bars. They follow the `mbr_jax` logger: shown at level INFO, hidden above it."""

import functools
import io
import logging
import sys
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("mbr_jax")


def progress_bar(total: int | None, unit: str, *, at_once: bool = False, done: int = 0) -> tqdm:
    """On a terminal, a bar that appears if the work lasts a second. In a log file, a line every half minute."""
    hidden = not logger.isEnabledFor(logging.INFO)
    bar: Any = functools.partial(
        tqdm, total=total, initial=done, desc=unit, unit=f" {unit}", leave=False, disable=hidden
    )
    if hidden or sys.stderr.isatty():
        return bar(delay=0 if at_once else 1)
    return bar(file=_LogLines(), position=0, ncols=0, delay=30, mininterval=30, maxinterval=60)


class _LogLines(io.StringIO):
    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr)
        return len(text)


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def log_to_stderr(level: int) -> None:
    logger.setLevel(level)
    logger.handlers = [_AboveBars()]
    logger.propagate = False
