"""Joins the rankings of an ensemble's members."""

from collections.abc import Sequence

import numpy as np

from mbr_jax.algorithms.base import Ranking

ROUNDING = 2e-7
"""Means that are equal in theory can differ by this much in float32."""


def mean_rank(rankings: Sequence[Ranking]) -> Ranking:
    """Each ranking lists all rows. The best has rank 1, and rows that tie share the mean of their ranks."""
    totals = np.zeros(len(rankings[0].rows))
    for rows, utilities in rankings:
        ties = np.cumsum(~np.isclose(utilities, [utilities[0], *utilities[:-1]], rtol=ROUNDING, atol=0))
        sizes = np.bincount(ties)
        totals[rows] += (np.cumsum(sizes) - (sizes - 1) / 2)[ties]
    rows = np.argsort(totals, kind="stable")
    return Ranking(rows, totals[rows] / len(rankings))
