"""Progress bars. They follow the `mbr_jax` logger: shown at level INFO, hidden above it."""

import logging
import sys

from tqdm import tqdm

logger = logging.getLogger("mbr_jax")


def progress_bar(total: int | None, unit: str) -> tqdm:
    """A bar on standard error that appears only if the work lasts, and seldom redraws in a log file."""
    live = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(
        total=total,
        desc=unit,
        unit="",
        leave=False,
        delay=1 if live else 30,
        mininterval=0.2 if live else 30,
        maxinterval=60,
        disable=not logger.isEnabledFor(logging.INFO),
    )


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def log_to_stderr(level: int) -> None:
    logger.setLevel(level)
    logger.handlers = [_AboveBars()]
    logger.propagate = False
