"""Files that describe the same segments."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError
from mbr_jax.files.lines import TextFile


@dataclasses.dataclass(frozen=True)
class Extent:
    """How many segments a file can hold. Blank lines at its end may be empty texts, or only an editor's habit."""

    fewest: int
    most: int
    likely: int
    description: str


class Column:
    """A file with `size` consecutive lines for each segment."""

    def __init__(self, file: TextFile, size: int = 1):
        self.file, self.size = file, size

    def measure(self) -> Extent:
        lines, filled, line = 0, 0, ""
        for lines, line in enumerate(self.file, 1):
            if lines == 1 and re.match(r'\s*\{.*"candidates?"\s*:', line):
                raise MbrError(
                    f"{self.file.name} holds JSON Lines, not plain text; give it a name that ends in .jsonl."
                )
            filled = lines if line.strip() else filled
        fewest, most = -(-filled // self.size), lines // self.size
        description = f"{self.file.name} has {lines:,} lines"
        if fewest > most:
            description += f", which is not a multiple of {self.size:,}"
        elif self.size > 1:
            description += f" ({most:,} segments of {self.size:,})"
        if lines == 1 and "\r" in line:
            description += " (it has carriage returns, but only a line feed ends a line)"
        # Nobody leaves a whole pool of blank lines by habit.
        return Extent(fewest, most, most if self.size > 1 else fewest, description)

    def __iter__(self) -> Iterator[list[str]]:
        lines = iter(self.file)
        while group := list(itertools.islice(lines, self.size)):
            yield group


def count_segments(extents: Sequence[Extent]) -> int:
    if extents[0].fewest > extents[0].most:
        raise MbrError(f"{extents[0].description}; check the number of lines per source.")
    for first, second in itertools.combinations(extents, 2):
        if max(first.fewest, second.fewest) > min(first.most, second.most):
            raise MbrError(f"the files do not line up: {first.description}, but {second.description}.")
    return min(max(extent.likely for extent in extents), *(extent.most for extent in extents))
