"""The one place where input files become lines of text."""

import functools
import gzip
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mbr_jax.errors import MbrError, located

MAX_LINE_BYTES = 1 << 28


def is_json(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


class TextFile:
    """UTF-8 lines, gzipped if the name ends in `.gz`; `-` is standard input. Only a line feed ends a line.

    It can be read many times, so that a run checks all its input before it starts. A pipe is first copied
    to a temporary file.
    """

    def __init__(self, path: str | os.PathLike[str]):
        self.name = "standard input" if path == "-" else os.fspath(path)
        self._path = Path(path)
        if path == "-" or not self._path.is_file():
            try:
                with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as pipe:
                    self._copy = tempfile.NamedTemporaryFile(prefix="mbr-jax-")  # noqa: SIM115
                    shutil.copyfileobj(pipe, self._copy)
                    self._copy.flush()
            except OSError as error:
                raise MbrError(f"cannot read {self.name}: {error.strerror}.") from error
            self._path = Path(self._copy.name)

    def at(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def __iter__(self) -> Iterator[str]:
        try:
            with (gzip.open if self.name.lower().endswith(".gz") else open)(self._path, "rb") as file:
                for number, line in enumerate(iter(functools.partial(file.readline, MAX_LINE_BYTES), b""), 1):
                    yield self._decoded(line, number)
        except (OSError, EOFError, zlib.error) as error:
            raise MbrError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}.") from error

    def _decoded(self, line: bytes, number: int) -> str:
        if len(line) == MAX_LINE_BYTES:
            raise MbrError(f"{self.at(number)}: a line may have up to {MAX_LINE_BYTES >> 20} MiB.")
        if b"\0" in line:
            raise MbrError(f"{self.at(number)}: a NUL byte, as in UTF-16 or binary files; save it as plain UTF-8.")
        try:
            return line.decode().removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError as error:
            raise MbrError(f"{self.at(number)}: byte {error.start + 1} is not UTF-8; save it as UTF-8.") from error

    def records(self, advice: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The place and the object of each line of JSON Lines. `advice` is for a line that holds none."""
        for number, line in enumerate(self, 1):
            if line.strip():
                with located(self.at(number)):
                    record = _parsed(line, advice)
                yield self.at(number), record


def _parsed(line: str, advice: str) -> dict[str, Any]:
    try:
        record = json.loads(line, object_pairs_hook=_without_repeats)
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except MbrError:
        raise
    except UnicodeEncodeError as error:
        raise MbrError("an escape spells half of a surrogate pair, which is not text.") from error
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise MbrError(f"not valid JSON ({cause}). {advice}") from error
    if not isinstance(record, dict):
        raise MbrError(f"not a JSON object. {advice}")
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) is not value:
            raise MbrError(f"the key {key!r} appears twice; keep one.")
    return record
