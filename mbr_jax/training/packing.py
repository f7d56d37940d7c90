"""Packs a stream of pairs into batches, with grain."""

from collections.abc import Generator, Iterator
from typing import Any

import grain
import numpy as np

from mbr_jax.corpus.store import TokenPair
from mbr_jax.nn.rows import Rows
from mbr_jax.training.likelihood import Pairs

SIDES = ("source", "target")


def packed(pairs: Iterator[TokenPair], rows: int, length: int) -> Generator[Pairs, None, None]:
    """Each batch is a run of consecutive pairs, so a count of pairs is all that resuming needs.

    A thread packs ahead. The last batch of a finite stream may have fewer rows.
    """
    bins = grain.experimental.FirstFitPackIterDataset(
        _Stream(pairs), length_struct=dict.fromkeys(SIDES, length), num_packing_bins=rows, shuffle_bins=False
    )
    batches = iter(grain.experimental.ThreadPrefetchIterDataset(bins.batch(rows), prefetch_buffer_size=2))
    try:
        for batch in batches:
            yield Pairs(*(Rows(batch[s], batch[f"{s}_positions"], batch[f"{s}_segment_ids"]) for s in SIDES))
    finally:
        batches.close()


class _Stream(grain.IterDataset):
    def __init__(self, pairs: Iterator[TokenPair]):
        super().__init__()
        self._pairs = pairs

    def __iter__(self) -> grain.DatasetIterator:
        return _Reader(self._pairs)


class _Reader(grain.DatasetIterator):
    """It has no state for grain to save: grain's own lasts only as long as its version does."""

    def __init__(self, pairs: Iterator[TokenPair]):
        super().__init__()
        self._pairs = pairs

    def __next__(self) -> dict[str, np.ndarray]:
        return {side: np.asarray(tokens, np.int32) for side, tokens in zip(SIDES, next(self._pairs), strict=True)}

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        raise TypeError("A stream cannot go back; start another.")
