"""Notices bitext whose sides are swapped, which nothing else would."""

import itertools
from collections.abc import Iterable

import numpy as np

from mbr_jax.corpus.store import TokenPair
from mbr_jax.errors import MbrError

SAMPLE_PAIRS = 1000
MARGIN = 0.5
"""In nats a token. Two languages are several apart, and two sides in one language about 0."""


def check_direction(pairs: Iterable[TokenPair], training: Iterable[TokenPair], vocab_size: int) -> None:
    """Compares how often each token stands on each side."""
    (sources, targets), known = (_counts(each, vocab_size) for each in (pairs, training))
    leaning = np.log((known[0] + 1) / (known[1] + 1))
    if leaning @ (targets - sources) > MARGIN * (sources + targets).sum():
        raise MbrError("its sides are the other way round from the training data's; the source language comes first.")


def _counts(pairs: Iterable[TokenPair], vocab_size: int) -> np.ndarray:
    counts = np.zeros((2, vocab_size))
    for pair in itertools.islice(pairs, SAMPLE_PAIRS):
        for side, tokens in zip(counts, pair, strict=True):
            np.add.at(side, np.asarray(tokens), 1)
    return counts
