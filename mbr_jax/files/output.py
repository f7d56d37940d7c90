"""Output files, which appear whole or not at all."""

import contextlib
import gzip
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from mbr_jax.errors import MbrError
from mbr_jax.progress import logger

MATRIX_FORMAT = 1


@contextlib.contextmanager
def replacing(name: str | Path, has_segments: Callable[[], bool] = lambda: False) -> Iterator[IO[bytes]]:
    """Writes beside `name`, and takes its place on success. After a failure, what was written is kept."""
    if is_device(str(name)):
        with open(name, "ab") as device:
            yield device
        return
    target = Path(name).resolve()
    file = _create_beside(target)
    partial = Path(file.name)
    try:
        with file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        if has_segments():
            logger.warning(f"The finished segments are in {partial}; {name} was not touched.")
        else:
            partial.unlink()
        raise
    partial.replace(target)


def _create_beside(target: Path, attempt: int = 0) -> IO[bytes]:
    """Never an existing file: that may be another run's, or all that is left of an earlier one."""
    try:
        return target.with_name(f"{target.stem}.partial{attempt or ''}{target.suffix}").open("xb")
    except FileExistsError:
        return _create_beside(target, attempt + 1)


@contextlib.contextmanager
def new_folder(name: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which gets this name on success and is removed otherwise."""
    target = Path(name).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise MbrError(f"{name} exists and is not an empty folder; remove it or choose another name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{target.name}.partial-", dir=target.parent) as scratch:
        (folder := Path(scratch, "new")).mkdir()
        yield folder
        folder.replace(target)


@contextlib.contextmanager
def line_writer(name: str | None) -> Iterator[Callable[[str | dict[str, Any]], None]]:
    """Writes a text or a JSON object a line: to standard output, or to a file, gzipped if it ends in `.gz`."""
    written = False
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile = sys.stdout.buffer
        if name is not None and name != "-":
            file = stack.enter_context(replacing(name, lambda: written))
            if name.lower().endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))

        def write(line: str | dict[str, Any]) -> None:
            nonlocal written
            written = True
            file.write(f"{line if isinstance(line, str) else json.dumps(line, ensure_ascii=False)}\n".encode())
            file.flush()

        yield write


@contextlib.contextmanager
def matrix_writer(name: str, signature: str) -> Iterator[Callable[[np.ndarray], None]]:
    """Writes a NumPy `.npz` archive a matrix at a time, each under its segment's number from 0."""
    count = 0
    with replacing(name, lambda: count > 0) as file, zipfile.ZipFile(file, "w") as archive:

        def add(key: object, array: Any) -> None:
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)

        def write(matrix: np.ndarray) -> None:
            nonlocal count
            add(count, matrix)
            count += 1

        add("matrix_format", MATRIX_FORMAT)
        add("signature", signature)
        yield write


def check_targets(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuses, before any work, outputs that cannot be written or would destroy another file of the run."""
    taken = {Path(name).resolve() for name in inputs if name and name != "-"}
    for name in outputs:
        if name is None or name == "-" or is_device(name):
            continue
        target = Path(name).resolve()
        if target in taken:
            raise MbrError(f"{name} is also another file of this run; write to a different one.")
        if target.is_dir() or not target.parent.is_dir():
            raise MbrError(f"cannot write {name}: give the name of a file, in a folder that exists.")
        if not all(os.access(path, os.W_OK) for path in (target.parent, target) if path.exists()):
            raise MbrError(f"cannot write {name}: permission denied.")
        taken.add(target)


def is_device(name: str) -> bool:
    path = Path(name)
    return path.is_char_device() or path.is_fifo() or name.startswith(("/dev/std", "/dev/fd/"))
