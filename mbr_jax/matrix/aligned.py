"""Scores each hypothesis against its own references only."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.pools import Segment
from mbr_jax.utilities.base import BlockUtility


def score_aligned(
    scorer: Scorer, segments: Sequence[Segment]
) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, " S"], int, int]:
    """The scores, the utility's corpus statistics, the pairs scored, and how many of them were cut short."""
    utility = scorer.utility
    hypotheses = [segment.hypothesis for segment in segments]
    references = list(zip(*(segment.references for segment in segments), strict=True))
    if isinstance(utility, BlockUtility):
        utility.check([*hypotheses, *itertools.chain(*references)])
        return *utility.evaluate(hypotheses, references), len(hypotheses) * len(references), 0
    matrices = [UtilityMatrix(utility, [hypothesis], own or [""], source) for hypothesis, own, source in segments]
    scores = np.concatenate(
        scorer.fill([Request(matrix, matrix.row_of_draw, matrix.column_of_draw) for matrix in matrices])
    )
    scored, truncated = np.sum([matrix.work for matrix in matrices], axis=0).tolist()
    return *utility.over_references(scores.T, hypotheses, references), scored, truncated
