"""Text files that describe the same segments."""

import itertools
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError
from mbr_jax.files.lines import TextFile


class Column:
    """A file with `size` consecutive lines for each segment."""

    def __init__(self, file: TextFile, size: int = 1):
        self.file, self.size = file, size
        self.num_lines, last = 0, "-"
        for self.num_lines, last in enumerate(file, 1):  # noqa: B007
            pass
        # A blank last line may be an empty text, or only an editor's habit.
        readings = {self.num_lines, self.num_lines - (not last.strip())}
        self.counts = {lines // size for lines in readings if lines % size == 0}

    def __str__(self) -> str:
        if not self.counts:
            return f"{self.file.name} has {self.num_lines:,} lines, which is not a multiple of {self.size:,}"
        share = f" ({max(self.counts):,} segments of {self.size:,})" if self.size > 1 else ""
        return f"{self.file.name} has {self.num_lines:,} lines{share}"

    def __iter__(self) -> Iterator[list[str]]:
        lines = iter(self.file)
        while group := list(itertools.islice(lines, self.size)):
            yield group


class Known:
    """The number of segments of a file that leaves no doubt about it."""

    def __init__(self, file: TextFile, count: int):
        self.file, self.counts = file, {count}

    def __str__(self) -> str:
        return f"{self.file.name} has {max(self.counts):,} pools"


def count_segments(files: Sequence[Column | Known]) -> int:
    """The fewest segments that every file agrees with."""
    if not (counts := files[0].counts):
        raise MbrError(f"{files[0]}; check the number of lines per source.")
    for index, file in enumerate(files):
        if not (counts := counts & file.counts):
            other = next((other for other in files[:index] if not other.counts & file.counts), files[0])
            raise MbrError(f"the files do not line up: {other}, but {file}.")
    return min(counts)
