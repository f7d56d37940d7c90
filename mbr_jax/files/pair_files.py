"""The input of `score`: aligned text files, or BLEURT's JSON Lines."""

import itertools
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError, located
from mbr_jax.files.aligned import Column, count_segments
from mbr_jax.files.lines import TextFile, is_json
from mbr_jax.pools import as_texts

ADVICE = 'Give references with -r, or a file with one {"reference": ..., "candidate": ...} a line.'


class PairFiles:
    """Iterates, as often as wanted, over each segment's hypothesis followed by its references."""

    def __init__(self, path: str, references: Sequence[str] | None = None):
        if references and (json_path := next(filter(is_json, [path, *references]), None)):
            raise MbrError(f"{json_path} is JSON Lines, but -r goes with plain text, one segment a line.")
        self._files = [TextFile(name) for name in (path, *(references or ()))]
        self._count = count_segments([Column(file).measure() for file in self._files]) if references else None

    def __iter__(self) -> Iterator[list[str]]:
        file = self._files[0]
        if self._count is not None:
            for number, texts in enumerate(itertools.islice(zip(*self._files, strict=False), self._count), 1):
                with located(file.at(number)):
                    segment = as_texts(texts, "the segment")
                yield segment
            return
        for where, record in file.records(ADVICE):
            with located(where):
                for key in ("candidate", "reference"):
                    if not isinstance(record.get(key), str):
                        raise MbrError(f'"{key}" is missing or not a string. {ADVICE}')
                segment = as_texts([record["candidate"], record["reference"]], "the segment")
            yield segment
