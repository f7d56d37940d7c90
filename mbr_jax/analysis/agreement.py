"""How well a metric's scores agree with ratings. A figure that is not defined is NaN."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

Values = Float[np.ndarray, " N"]


def kendall(scores: Values, ratings: Values) -> float:
    """Tau-b."""
    return float(stats.kendalltau(scores, ratings, method="asymptotic")[0]) if _vary(scores, ratings) else math.nan


def pearson(scores: Values, ratings: Values) -> float:
    return float(np.corrcoef(scores, ratings)[0, 1]) if _vary(scores, ratings) else math.nan


def darr_counts(scores: Values, ratings: Values, threshold: float, tie: int) -> tuple[int, int]:
    """Of the translations of one input: agreeing less disagreeing pairs, and all pairs (Ma et al., 2018).

    A pair counts if its ratings are `threshold` apart. `tie` is what it adds if its scores are equal.
    """
    total = count = 0
    for score, rating in zip(scores, ratings, strict=True):
        signs = np.sign(score - scores[rating - ratings >= threshold])
        total, count = total + int(np.where(signs == 0, tie, signs).sum()), count + len(signs)
    return total, count


def system_counts(scores: Values, ratings: Values, systems: Int[np.ndarray, " N"], weights: Values) -> tuple[int, int]:
    """The pairs of systems whose means the metric orders as the raters do, and all pairs (Kocmi et al., 2021)."""
    sizes = np.bincount(systems, weights)
    means = (np.bincount(systems, weights * values)[sizes > 0] / sizes[sizes > 0] for values in (scores, ratings))
    by_metric, by_raters = (np.sign(mean[:, None] - mean)[np.triu_indices(len(mean), 1)] for mean in means)
    return int((by_metric == by_raters).sum()), len(by_metric)


def _vary(*sides: Values) -> bool:
    return all(len(side) > 2 and side.min() < side.max() for side in sides)
