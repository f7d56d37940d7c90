"""An output that grows by chunks, and the journal beside it, from which a run resumes.

The journal's first line says what run it is. Each other line describes a chunk that is whole and on the disk.
"""

import collections
import contextlib
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import filelock

from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.options import changes, check_format
from mbr_jax.synthetic import SYNTHETIC_FORMAT

JOURNAL, LOCK = ".synthesis", ".synthesis.lock"
HEADER_START = b'{"synthetic_format": '
RECORD_START = HEADER_START + b'%d, "line": ' % SYNTHETIC_FORMAT
REMEDY = "remove it or choose another output."


class Journal:
    def __init__(self, output: Path, identity: dict[str, Any]):
        self._output, self._path = output, Path(f"{output}{JOURNAL}")
        self._identity = json.loads(json.dumps(identity))
        self._output_size = self._size = 0
        self.counts: collections.Counter[str] = collections.Counter()
        """Over the finished chunks: `lines`, `pairs`, and whatever else came with them."""

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[None]:
        """Refuses the work of anything else, and otherwise discards what a killed run left unfinished."""
        with contextlib.ExitStack() as stack:
            with located(name):
                try:
                    stack.enter_context(filelock.FileLock(f"{self._output}{LOCK}", blocking=False))
                except filelock.Timeout:
                    raise MbrError("another run is writing it.") from None
                self._recover()
            yield

    def append(self, records: Sequence[dict[str, Any]], counts: dict[str, int]) -> None:
        data, counts = b"".join(map(_line, records)), counts | {"pairs": len(records)}
        if not self._size:
            header = {"synthetic_format": SYNTHETIC_FORMAT, "settings": self._identity}
            self._size = _write_at(self._path, 0, _line(header))
        self._output_size = _write_at(self._output, self._output_size, data)
        entry = {"bytes": len(data), "crc32": zlib.crc32(data), "counts": counts}
        self._size = _write_at(self._path, self._size, _line(entry))
        self.counts.update(counts)

    def _recover(self) -> None:
        has_output = self._output.exists() and self._output.stat().st_size > 0
        with _reading(self._path) as journal, _reading(self._output) as output:
            header = journal.readline()
            if not _begins_as(header, HEADER_START):
                raise MbrError(f"its journal would overwrite {self._path.name}, which is another file; {REMEDY}")
            if not has_output:
                return
            if not header.endswith(b"\n"):
                raise MbrError(f"it exists, and has no journal {self._path.name} to resume from; {REMEDY}")
            with parsing(self._path.name):
                self._check(json.loads(header))
                self._size = len(header)
                for line in itertools.takewhile(lambda line: line.endswith(b"\n"), journal):
                    entry = json.loads(line)
                    if len(data := output.read(entry["bytes"])) < entry["bytes"]:
                        break
                    if zlib.crc32(data) != entry["crc32"]:
                        raise MbrError(f"it was changed after it was written; {REMEDY}")
                    self._size, self._output_size = self._size + len(line), self._output_size + len(data)
                    self.counts.update(entry["counts"])
            output.seek(self._output_size)
            if not all(map(self._is_unfinished, output)):
                raise MbrError(f"it holds lines that this run did not write; {REMEDY}")
        if self._output.stat().st_size > self._output_size:
            _write_at(self._output, self._output_size, b"")
        if self._path.stat().st_size > self._size:
            _write_at(self._path, self._size, b"")

    def _check(self, header: dict[str, Any]) -> None:
        check_format("synthetic_format", header["synthetic_format"], SYNTHETIC_FORMAT)
        old, new = dict(header["settings"]), self._identity
        if old["input"] != new["input"]:
            raise MbrError(f"it was made from other sentences; {REMEDY}")
        if changed := changes(old, new):
            raise MbrError(f"it was made with other settings: {changed}. Restore them, or choose another output.")

    def _is_unfinished(self, line: bytes) -> bool:
        """Whether it is a record, or the start of one, for a line that the journal does not yet cover."""
        if match := re.match(re.escape(RECORD_START) + rb"(\d+),.*\n", line):
            return int(match[1]) > self.counts["lines"]
        # After a power cut, some file systems show zeros for what had not reached the disk.
        return not line.endswith(b"\n") and _begins_as(line.rstrip(b"\0"), RECORD_START)


def _line(record: dict[str, Any]) -> bytes:
    return f"{json.dumps(record, ensure_ascii=False)}\n".encode()


def _begins_as(data: bytes, start: bytes) -> bool:
    return start.startswith(data[: len(start)])


def _reading(path: Path) -> IO[bytes]:
    """A missing file is an empty one."""
    return open(path if path.exists() else os.devnull, "rb")


def _write_at(path: Path, offset: int, data: bytes) -> int:
    """Replaces all that follows `offset`, and returns the new size."""
    try:
        with path.open("ab") as file:
            file.truncate(offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise MbrError(f"cannot write {path}: {error.strerror}. The same command will go on from here.") from error
    return offset + len(data)
