"""A run's figures, in `log.jsonl` and for TensorBoard."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import tensorboardX

from mbr_jax.files.output import replacing

Log = Callable[[int, str, dict[str, float]], None]
"""Takes a step, `train` or `dev`, and figures."""


@contextlib.contextmanager
def open_log(folder: Path, step: int) -> Iterator[Log]:
    """Forgets what an earlier attempt logged after `step`. Only the first host writes."""
    if jax.process_index():
        yield lambda step, split, figures: None
        return
    path = folder / "log.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    with replacing(path) as kept:
        kept.writelines(line + b"\n" for line in lines if _step_of(line) <= step)
    board = tensorboardX.SummaryWriter(os.fspath(folder / "tensorboard"), purge_step=step + 1)
    with contextlib.closing(board), path.open("a", encoding="utf-8") as file:

        def log(step: int, split: str, figures: dict[str, float]) -> None:
            print(json.dumps({"step": step, "split": split, **figures}), file=file, flush=True)
            for name, value in figures.items():
                board.add_scalar(f"{split}/{name}", value, step)
            board.flush()

        yield log


def _step_of(line: bytes) -> int:
    """A line that is not ours, or was torn by a crash, stays as it is."""
    return int(found[1]) if (found := re.match(rb'{"step": (\d+)', line)) else 0
