"""Scoring translations against references."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mbr_jax.api.decoding import as_utility, report_truncation
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.matrix.aligned import score_aligned
from mbr_jax.matrix.scorer import Scorer
from mbr_jax.options import DEFAULT_UTILITY, check_range
from mbr_jax.pools import Scores, as_texts
from mbr_jax.utilities.base import BlockUtility, Utility
from mbr_jax.utilities.registry import load_utility

WINDOW = 4096


def score(
    hypotheses: Iterable[str],
    references: Sequence[str] | Sequence[Sequence[str]],
    utility: Utility | str = DEFAULT_UTILITY,
    *,
    tile_size: int | None = None,
    layout: Layout | None = None,
) -> Scores:
    """Segment and corpus scores. `references` is one list of texts or, as in sacrebleu, a list of such lists."""
    hypotheses = as_texts(hypotheses, "hypotheses")
    references = list(references) if isinstance(references, Iterator) else references
    several = any(isinstance(entry, list | tuple) for entry in references)
    lists = [as_texts(texts, "references") for texts in (references if several else [references])]  # type: ignore
    for texts in lists:
        if len(texts) != len(hypotheses):
            raise MbrError(f"there are {len(hypotheses):,} hypotheses but {len(texts):,} references.")
    tally = Tally(as_utility(utility), tile_size, layout)
    segments = list(tally.stream(zip(hypotheses, *lists, strict=True)))
    return Scores(segments, **tally.summary())


class Tally:
    """Scores a stream of segments, and keeps only what the corpus score needs."""

    def __init__(self, utility: Utility, tile_size: int | None = None, layout: Layout | None = None):
        check_range("tile_size", tile_size, 1)
        self._scorer = Scorer(utility, layout or Layout.local(), tile_size)
        self._statistics: Any = 0
        self._sum = 0.0
        self._count = self._pairs = self._truncated = 0

    def check(self, segments: Iterable[Sequence[str]]) -> None:
        """Raises what `stream` would raise about the text, without scoring it."""
        for window in _windows(segments):
            self._scorer.utility.check(list(itertools.chain(*window)))

    def stream(self, segments: Iterable[Sequence[str]]) -> Iterator[float]:
        """Each segment is a hypothesis followed by its references."""
        for window in _windows(segments):
            hypotheses, *references = zip(*window, strict=True)
            scores, statistics, truncated = score_aligned(self._scorer, hypotheses, references)
            self._statistics += statistics
            self._sum += float(scores.sum(dtype=np.float64))
            self._count += len(window)
            self._pairs += len(window) * len(references)
            self._truncated += truncated
            yield from scores.tolist()
        report_truncation(self._truncated, self._pairs)

    def summary(self) -> dict[str, Any]:
        """The fields of `Scores` but the segments."""
        if not self._count:
            raise MbrError("there are no segments to score.")
        utility, mean = self._scorer.utility, self._sum / self._count
        corpus = utility.corpus_score(self._statistics) if isinstance(utility, BlockUtility) else mean
        return {"mean": mean, "corpus": corpus, "pairs_truncated": self._truncated, "signature": utility.signature}


def _windows(segments: Iterable[Sequence[str]]) -> Iterator[list[Sequence[str]]]:
    segments = iter(segments)
    while window := list(itertools.islice(segments, WINDOW)):
        yield window


class BleurtScorer:
    """Stands in for `bleurt.score.BleurtScorer` of the official package."""

    def __init__(self, checkpoint: str | os.PathLike[str] | None = None, **options: Any):
        """`options` are those of `load_utility`."""
        self.utility = load_utility("bleurt", checkpoint=checkpoint, **options)

    def score(
        self, *, references: Iterable[str], candidates: Iterable[str], batch_size: int | None = None
    ) -> list[float]:
        """`batch_size` bounds memory as it does there: no tile outgrows that many pairs of full length."""
        check_range("batch_size", batch_size, 1)
        references, candidates = as_texts(references, "references"), as_texts(candidates, "candidates")
        if not references and not candidates:
            return []
        tile_size = batch_size and batch_size * self.utility.max_length  # type: ignore[attr-defined]
        return score(candidates, references, self.utility, tile_size=tile_size).segments
