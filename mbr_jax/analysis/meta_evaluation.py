"""A metric's agreement with human ratings, by language pair, with bootstrap intervals."""

import collections
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.analysis.agreement import Values, darr_counts, kendall, pearson, system_counts
from mbr_jax.metric_recipes import Evaluation
from mbr_jax.ratings import Rating, numbered

MEASURES = ("kendall", "pearson", "darr", "system_accuracy")
RAW_THRESHOLD = 25
TIES_COUNT_AGAINST_FROM = 2018
CONFIDENCE = 95

Draws = Float[np.ndarray, "B M"]
"""The measures on the ratings themselves, and then on each resample."""


def meta_evaluate(
    ratings: Sequence[Rating], scores: Values, options: Evaluation, baseline: Values | None = None
) -> dict[str, Any]:
    """With a `baseline`, also the gain over it, whose interval is from the same resamples for both."""
    sides = [scores] if baseline is None else [scores, baseline]
    groups, draws = groups_of(ratings), {}
    for name, members in groups.items():
        own = [ratings[index] for index in members]
        draws[name] = np.stack([_draws(own, side[members], options) for side in sides])
        draws[name][1:] = draws[name][0] - draws[name][1:]
    # A measure that a language pair lacks is left out of the mean, in every resample.
    stacked = np.stack(list(draws.values()))
    defined = ~np.isnan(stacked[:, :, :1])
    with np.errstate(invalid="ignore"):
        average = np.where(defined, stacked, 0).sum(axis=0) / defined.sum(axis=0)
    return {
        "average": _summary(average, len(ratings)),
        "lang_pairs": {name: _summary(draws[name], len(members)) for name, members in groups.items()},
    }


def groups_of(ratings: Sequence[Rating]) -> dict[str, list[int]]:
    """Language pairs. Other years and other files have other raters and scales, so they are never pooled."""
    members = collections.defaultdict(list)
    for index, rating in enumerate(ratings):
        members[rating.lang_pair or "all", rating.year, rating.file].append(index)
    keys = sorted(members, key=lambda key: (key[0], key[1] or 0))

    def name(key: tuple[Any, ...]) -> str:
        shortest = next(size for size in (1, 2, 3) if sum(other[:size] == key[:size] for other in keys) == 1)
        return " ".join(str(part) for part in key[:shortest] if part is not None)

    return {name(key): members[key] for key in keys}


def _draws(ratings: Sequence[Rating], scores: Values, options: Evaluation) -> Draws:
    """Whole inputs are resampled, since the translations of one are not independent."""
    human, inputs = np.array([rating.score for rating in ratings]), numbered(rating.input for rating in ratings)
    darr = _darr_by_input(ratings, scores, inputs, options.darr_threshold)
    outputs = [(index, system) for index, rating in enumerate(ratings) for system in rating.systems]
    rated, systems = np.array([index for index, _ in outputs], int), numbered(system for _, system in outputs)

    def measured(copies: Int[np.ndarray, " I"]) -> list[float]:
        drawn = np.repeat(np.arange(len(ratings)), copies[inputs])
        counts = copies @ darr, system_counts(scores[rated], human[rated], systems, copies[inputs[rated]])
        ratios = [total / count if count else np.nan for total, count in counts]
        return [kendall(scores[drawn], human[drawn]), pearson(scores[drawn], human[drawn]), *ratios]

    random, size = np.random.default_rng([options.seed, zlib.crc32(ratings[0].input.encode())]), len(darr)
    resamples = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(options.resamples))
    draws = np.array([measured(np.ones(size, int)), *map(measured, resamples)])
    if size == 1:
        draws[1:] = np.nan
    return draws


def _darr_by_input(
    ratings: Sequence[Rating], scores: Values, inputs: Int[np.ndarray, " N"], threshold: float | None
) -> Int[np.ndarray, "I 2"]:
    """A threshold that is given applies to the ratings themselves. Without it, only raw scores can be compared."""
    human = np.array([rating.score if threshold else rating.raw_score for rating in ratings], float)
    tie = -int((ratings[0].year or TIES_COUNT_AGAINST_FROM) >= TIES_COUNT_AGAINST_FROM)
    counts, by_reference = np.zeros((inputs.max() + 1, 2), int), collections.defaultdict(list)
    for index, rating in enumerate(ratings):
        by_reference[rating.references].append(index)
    for own in by_reference.values():
        counts[inputs[own[0]]] += darr_counts(scores[own], human[own], threshold or RAW_THRESHOLD, tie)
    return counts


def _summary(sides: Float[np.ndarray, "S B M"], count: int) -> dict[str, Any]:
    """A second side is the gain over the baseline."""
    gain = {"gain": _figures(sides[1])} if len(sides) > 1 else {}
    return {"ratings": count, **_figures(sides[0]), **gain}


def _figures(draws: Draws) -> dict[str, Any]:
    """None stands for a figure that is not defined."""
    figures: dict[str, Any] = {}
    for name, (value, *resampled) in zip(MEASURES, draws.T.tolist(), strict=True):
        figures[name] = None if np.isnan(value) else value
        if resampled:
            has_interval = figures[name] is not None and not np.isnan(resampled).all()
            ends = [(100 - CONFIDENCE) / 2, (100 + CONFIDENCE) / 2]
            figures[f"{name}_interval"] = np.nanpercentile(resampled, ends).tolist() if has_interval else None
    return figures
