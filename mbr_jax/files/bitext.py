"""Parallel text: two aligned files, or one TSV file, any number of times over."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError
from mbr_jax.files.aligned import Column, count_segments
from mbr_jax.files.lines import TextFile

Pair = tuple[str, str]
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Bitext:
    """All of it is checked when it is opened. A name that ends in `.tsv` or `.tsv.gz` is TSV, and so is a lone file."""

    def __init__(self, paths: Paths, columns: Sequence[int] | None = None):
        files = [TextFile(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        self._columns = columns
        self._parts: list[tuple[list[TextFile], int]] = []
        self._quoted: set[TextFile] = set()
        if columns and len(files) > 1 and not any(map(_is_tsv, files)):
            raise MbrError("--columns picks the fields of TSV files, whose names end in .tsv or .tsv.gz.")
        rest = iter(files)
        for file in rest:
            if len(files) == 1 or _is_tsv(file):
                self._parts.append(([file], self._survey(file)))
            elif (partner := next(rest, None)) is None or _is_tsv(partner):
                raise MbrError(f"{file.name} has no translation; give each source file and then its target file.")
            else:
                self._parts.append(([file, partner], count_segments([Column(f).measure() for f in (file, partner)])))

    def __len__(self) -> int:
        return sum(count for _, count in self._parts)

    def __iter__(self) -> Iterator[Pair]:
        for files, count in self._parts:
            yield from itertools.islice(zip(*files, strict=False) if files[1:] else self._fields(files[0]), count)

    def check_names(self, source: str, target: str) -> None:
        """A wildcard lists `train.de` before `train.en`, whatever the direction."""
        for files, _ in self._parts:
            endings = [file.name.removesuffix(".gz").rpartition(".")[2] for file in files]
            if endings == [target, source] != [source, target]:
                raise MbrError(f"{files[0].name} comes before {files[1].name}, but --langs makes {source} the source.")

    def _survey(self, file: TextFile) -> int:
        """Counts the pairs. Quotes are text, as in the WMT corpora, unless the whole file is quoted as CSV is."""
        count, stray, escaped, bare = 0, False, False, False
        for pair in self._fields(file):
            count += 1
            for text in () if stray else filter(None, pair):
                if '"' not in text:
                    bare = True
                elif QUOTED.fullmatch(text):
                    escaped |= '"' in text[1:-1]
                else:
                    stray = True
        if not stray and (escaped or not bare):
            self._quoted.add(file)
        return count

    def _fields(self, file: TextFile) -> Iterator[Pair]:
        first, second = self._columns or (1, 2)
        for number, line in enumerate(file, 1):
            fields = line.split("\t")
            if file in self._quoted:
                fields = [text[1:-1].replace('""', '"') if text.startswith('"') else text for text in fields]
            if not line.strip():
                yield "", ""
            elif len(fields) < max(first, second):
                raise MbrError(
                    f"{file.at(number)}: it has {len(fields) - 1} tabs, too few for field {max(first, second)}; "
                    "give a TSV file, or a source file and then its target file."
                )
            elif not self._columns and "".join(fields[2:]).strip():
                raise MbrError(
                    f"{file.at(number)}: it has {len(fields)} fields, not 2; remove the stray tab, or name the "
                    "source and the target, as in --columns 1 2."
                )
            else:
                yield fields[first - 1], fields[second - 1]


def _is_tsv(file: TextFile) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(".tsv")
