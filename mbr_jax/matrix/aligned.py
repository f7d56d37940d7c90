"""Scores each hypothesis against its own references only."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mbr_jax.matrix.matrix import check_finite
from mbr_jax.matrix.pairs import score_pairs
from mbr_jax.matrix.scorer import Scorer
from mbr_jax.progress import progress_bar
from mbr_jax.utilities.base import BlockUtility, CrossEncoder


def score_aligned(
    scorer: Scorer, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, " S"], int]:
    """The scores, the utility's corpus statistics if it has any, and the number of pairs cut short.

    A cross-encoder counts the best of several references.
    """
    utility, count = scorer.utility, len(hypotheses)
    texts = [*hypotheses, *itertools.chain(*references)]
    utility.check(texts)
    if isinstance(utility, BlockUtility):
        return *utility.evaluate(hypotheses, references), 0
    assert isinstance(utility, CrossEncoder)
    refs = np.arange(count, len(texts))
    with progress_bar(len(refs), "pairs") as bar:
        scores, truncated = score_pairs(
            utility, utility.prepare(texts, None), refs % count, refs, scorer.layout, scorer.tile_size, bar.update
        )
    check_finite(scores, utility)
    return scores.reshape(-1, count).max(axis=0), np.zeros(0), int(truncated.sum())
