"""Scoring translations against references."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mbr_jax.api.decoding import check_source, report_truncation
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.matrix.aligned import score_aligned
from mbr_jax.matrix.scorer import Scorer
from mbr_jax.options import DEFAULT_UTILITY, QUALITY_ESTIMATORS, check_range
from mbr_jax.pools import Scores, Segment, as_texts
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.ensemble import check_pairwise
from mbr_jax.utilities.neural import BiEncoder
from mbr_jax.utilities.registry import Member, Spec, load_utility

WINDOW = 4096


def score(
    hypotheses: Iterable[str],
    references: Sequence[str] | Sequence[Sequence[str]] | None = None,
    utility: Spec = DEFAULT_UTILITY,
    *,
    sources: Iterable[str] | None = None,
    tile_size: int | None = None,
    layout: Layout | None = None,
) -> Scores:
    """Segment and corpus scores. `references` is one list of texts or, as in sacrebleu, a list of such lists."""
    hypotheses = as_texts(hypotheses, "hypotheses")
    lists = []
    if references is not None:
        references = list(references) if isinstance(references, Iterator) else references
        several = any(isinstance(entry, list | tuple) for entry in references)
        lists = [as_texts(texts, "references") for texts in (references if several else [references])]  # type: ignore
    origins: Sequence[str | None] = [None] * len(hypotheses) if sources is None else as_texts(sources, "sources")
    for name, texts in (*(("references", texts) for texts in lists), ("sources", origins)):
        if len(texts) != len(hypotheses):
            raise MbrError(f"there are {len(hypotheses):,} hypotheses but {len(texts):,} {name}.")
    utility = for_scoring(utility, bool(lists), sources is not None)
    refuse_unread(utility, bool(lists))
    tally = Tally(utility, tile_size, layout)
    rows = zip(hypotheses, origins, *lists, strict=True)
    segments = list(tally.stream(Segment(hypothesis, own, source) for hypothesis, source, *own in rows))
    return Scores(segments, **tally.summary())


def for_scoring(spec: Spec, has_references: bool, has_sources: bool) -> Utility:
    """Without references, the form of the utility that needs none."""
    if not has_references and (member := next((m for m in Member.all_of(spec) if m.needs_reference), None)):
        raise MbrError(f"{member.kind} needs references: give them with -r, or use {', '.join(QUALITY_ESTIMATORS)}.")
    check_source(has_sources, spec)
    utility = load_utility(spec)
    check_pairwise(utility)
    return utility if has_references else utility.without_reference()


def refuse_unread(utility: Utility, has_references: bool) -> None:
    if has_references and not utility.needs_reference:
        raise MbrError(f"{utility.name} reads no reference; leave the references out.")


class Tally:
    """Scores a stream of segments, and keeps only what the corpus score needs."""

    def __init__(self, utility: Utility, tile_size: int | None = None, layout: Layout | None = None):
        check_range("tile_size", tile_size, 1)
        self._scorer = Scorer(utility, layout or Layout.local(), tile_size)
        self._statistics: Any = 0
        self._sum = 0.0
        self._count = self._pairs = self._truncated = 0

    def check(self, segments: Iterable[Segment]) -> None:
        """Raises what `stream` would raise about the text, without scoring it."""
        for window in self._windows(segments):
            self._scorer.utility.check([text for hypothesis, own, _ in window for text in (hypothesis, *own)])

    def stream(self, segments: Iterable[Segment]) -> Iterator[float]:
        for window in self._windows(segments):
            scores, statistics, pairs, truncated = score_aligned(self._scorer, window)
            self._statistics += statistics
            self._sum += float(scores.sum(dtype=np.float64))
            self._count += len(window)
            self._pairs += pairs
            self._truncated += truncated
            yield from scores.tolist()
        report_truncation(self._pairs, self._truncated)

    def summary(self) -> dict[str, Any]:
        """The fields of `Scores` but the segments."""
        if not self._count:
            raise MbrError("there are no segments to score.")
        utility, mean = self._scorer.utility, self._sum / self._count
        corpus = utility.corpus_score(self._statistics)
        return {"mean": mean, "corpus": corpus, "pairs_truncated": self._truncated, "signature": utility.signature}

    def _windows(self, segments: Iterable[Segment]) -> Iterator[list[Segment]]:
        """Small where the encodings of a window's texts are held together."""
        size = self._scorer.appetite if self._scorer.members or isinstance(self._scorer.utility, BiEncoder) else WINDOW
        segments = iter(segments)
        while window := list(itertools.islice(segments, min(max(size, 256), WINDOW))):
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
