"""The input of `decode` in any of its layouts: a pool file, N lines a source, or one file per system."""

import itertools
import math
from collections.abc import Iterator, Sequence

from mbr_jax.errors import MbrError, located
from mbr_jax.files.aligned import Column, Extent, count_segments
from mbr_jax.files.lines import TextFile, is_json
from mbr_jax.files.pool_file import located_pools
from mbr_jax.options import check_range
from mbr_jax.pools import Pool


class _Texts:
    """Candidates or pseudo-references. Several plain files are pooled segment by segment."""

    def __init__(self, paths: Sequence[str], size: int | None, *, lone_file_has_pools: bool):
        files = [TextFile(path) for path in paths]
        self.pool_file: TextFile | None = None
        self.columns: list[Column] = []
        if json_file := next((file for file in files if is_json(file.name)), None):
            if len(files) > 1 or size:
                raise MbrError(f"{json_file.name} is a pool file; give it alone, and without a number of lines.")
            self.pool_file = json_file
        elif len(files) == 1 and size is None and lone_file_has_pools:
            self.pool_file = files[0]
        else:
            self.columns = [Column(file, size or 1) for file in files]

    def measure(self) -> list[Extent]:
        if self.pool_file is None:
            return [column.measure() for column in self.columns]
        count = sum(1 for _ in located_pools(self.pool_file))
        return [Extent(count, count, count, f"{self.pool_file.name} has {count:,} pools")]

    def __iter__(self) -> Iterator[tuple[str, Pool]]:
        if self.pool_file is not None:
            yield from located_pools(self.pool_file)
            return
        for segment, groups in enumerate(zip(*self.columns, strict=False)):
            where = self.columns[0].file.at(segment * self.columns[0].size + 1)
            with located(where):
                pool = Pool(list(itertools.chain(*groups)))
            yield where, pool


class CandidateFiles:
    """Iterates, as often as wanted, over each pool and its place in the input."""

    def __init__(
        self,
        paths: Sequence[str],
        *,
        num_candidates: int | None = None,
        source: str | None = None,
        log_probs: str | None = None,
        pseudo_references: Sequence[str] | None = None,
        num_references: int | None = None,
    ):
        check_range("num_candidates", num_candidates, 1)
        check_range("num_references", num_references, 1)
        if num_references and not pseudo_references:
            raise MbrError("--num-references describes --pseudo-references; give those, or drop it.")
        self._candidates = _Texts(paths, num_candidates, lone_file_has_pools=True)
        self._sources = Column(TextFile(source)) if source else None
        self._references = self._log_probs = None
        if pseudo_references:
            like_candidates = len(pseudo_references) == 1 and not is_json(pseudo_references[0])
            size = num_references or (num_candidates if like_candidates else None)
            self._references = _Texts(pseudo_references, size, lone_file_has_pools=False)
        if log_probs:
            if not self._candidates.columns:
                raise MbrError('a pool file carries its own "log_probs"; drop --log-probs.')
            self._log_probs = Column(TextFile(log_probs), sum(column.size for column in self._candidates.columns))

        others = [column.measure() for column in (self._sources, self._log_probs) if column is not None]
        others += self._references.measure() if self._references else []
        alone = self._candidates.pool_file is not None and not others
        self._count = None if alone else count_segments([*self._candidates.measure(), *others])

    def __iter__(self) -> Iterator[tuple[str, Pool]]:
        sources = iter(self._sources.file if self._sources else ())
        references = iter(self._references or ())
        log_probs = _numbers(self._log_probs) if self._log_probs else iter(())
        for where, pool in itertools.islice(self._candidates, self._count):
            pool.source = next(sources, pool.source)
            pool.log_probs = next(log_probs, pool.log_probs)
            if self._references:
                other_place, other = next(references)
                if pool.source and other.source and pool.source.split() != other.source.split():
                    raise MbrError(f"{where} and {other_place} have different sources; check the files' order.")
                pool.pseudo_references = other.candidates
            yield where, pool


def _numbers(column: Column) -> Iterator[list[float]]:
    for segment, lines in enumerate(column):
        yield [_number(line, column.file.at(n)) for n, line in enumerate(lines, segment * column.size + 1)]


def _number(line: str, where: str) -> float:
    try:
        if math.isfinite(value := float(line)):
            return value
    except ValueError:
        pass
    raise MbrError(f"{where}: {line!r:.40} is not a finite number such as -12.5.")
