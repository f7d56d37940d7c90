"""The input of `score`: aligned text files, or BLEURT's JSON Lines."""

import itertools
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError, located
from mbr_jax.files.aligned import Column, count_segments
from mbr_jax.files.lines import TextFile, is_json
from mbr_jax.pools import Segment, as_texts

ADVICE = 'Give references with -r, sources with -s, or a file with one {"reference": ..., "candidate": ...} a line.'


class PairFiles:
    """Can be read as often as wanted. In JSON Lines, the first line says whether there are references and sources."""

    def __init__(self, path: str, references: Sequence[str] = (), source: str | None = None):
        names = [path, *references, *filter(None, [source])]
        if len(names) > 1 and (json_path := next(filter(is_json, names), None)):
            raise MbrError(f"{json_path} is JSON Lines, but -r and -s go with plain text, one segment a line.")
        self._files = list(map(TextFile, names))
        self._count = None
        self.has_references, self.has_sources = bool(references), source is not None
        if len(names) > 1:
            self._count = count_segments([Column(file).measure() for file in self._files])
        else:
            _, first = next(self._files[0].records(ADVICE), ("", {}))
            self.has_sources = "source" in first
            self.has_references = "reference" in first or not self.has_sources

    def segments(self, *, references: bool = False, source: bool = False) -> Iterator[Segment]:
        """The arguments are what each line of JSON must have besides a candidate."""
        file = self._files[0]
        if self._count is not None:
            for number, texts in enumerate(itertools.islice(zip(*self._files, strict=False), self._count), 1):
                with located(file.at(number)):
                    segment = _segment(texts, self.has_sources)
                yield segment
            return
        keys = ["candidate", *["reference"] * references, *["source"] * source]
        for where, record in file.records(ADVICE):
            with located(where):
                for key in keys:
                    if not isinstance(record.get(key), str):
                        raise MbrError(f'"{key}" is missing or not a string. {ADVICE}')
                segment = _segment([record[key] for key in keys], source)
            yield segment


def _segment(texts: Sequence[str], ends_in_source: bool) -> Segment:
    hypothesis, *others = as_texts(texts, "the segment")
    return Segment(hypothesis, others[:-1], others[-1]) if ends_in_source else Segment(hypothesis, others, None)
