"""Human ratings, and the ways to divide them between training, dev and test."""

import collections
import hashlib
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mbr_jax.errors import MbrError
from mbr_jax.metric_recipes import Subset

DRIFT_BINS = 10
MOST_REFERENCES = 16
"""A source that comes with more different ones is a placeholder, such as "N/A"."""


class Rating(NamedTuple):
    candidate: str
    references: tuple[str, ...]
    score: float
    """Higher is better."""
    source: str | None = None
    raw_score: float | None = None
    lang_pair: str | None = None
    year: int | None = None
    system: str | None = None
    file: str = ""
    """Ratings of different files may have different scales."""
    place: str = ""
    is_source_real: bool = True

    @property
    def input(self) -> str:
        """What the candidate is a translation of, as far as the rating tells."""
        return self.source if self.is_source_real and self.source and self.source.strip() else min(self.references)

    @property
    def systems(self) -> list[str]:
        """WMT joins the systems that gave the same output, as in `online-A.0+uedin.4722`."""
        if self.system is None:
            return []
        return self.system.split("+") if re.fullmatch(r"[^+]+\.\d+(\+[^+]+\.\d+)+", self.system) else [self.system]


def with_placeholders_marked(ratings: Sequence[Rating]) -> list[Rating]:
    references = collections.defaultdict(set)
    for rating in ratings:
        references[rating.lang_pair, rating.source].add(rating.references)
    placeholders = {source for (_, source), own in references.items() if source and len(own) > MOST_REFERENCES}
    return [rating._replace(is_source_real=False) if rating.source in placeholders else rating for rating in ratings]


def pairs_of(ratings: Iterable[Rating]) -> Iterator[tuple[str, str]]:
    """Each candidate with each of its references."""
    return ((rating.candidate, reference) for rating in ratings for reference in rating.references)


def best_of_references(ratings: Sequence[Rating], scores: Float[np.ndarray, " P"]) -> Float[np.ndarray, " N"]:
    """From the scores of `pairs_of`."""
    counts = np.array([len(rating.references) for rating in ratings])
    return np.maximum.reduceat(scores, np.cumsum(counts) - counts)


def numbered(keys: Iterable[Hashable]) -> Int[np.ndarray, " N"]:
    """Equal keys get equal numbers, in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)


def inputs_of(ratings: Sequence[Rating]) -> Int[np.ndarray, " N"]:
    """The number of each rating's input. Ratings that share a reference or a source have the same."""
    from scipy import sparse

    texts = [(*rating.references, rating.input) for rating in ratings]
    nodes, counts = numbered(text for own in texts for text in own), np.array(list(map(len, texts)))
    firsts = nodes[np.cumsum(counts) - counts]
    links = sparse.coo_array((np.ones(len(nodes), bool), (np.repeat(firsts, counts), nodes)), (nodes.max() + 1,) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1][firsts]


def held_out(ratings: Sequence[Rating], share: float) -> Bool[np.ndarray, " N"]:
    """Whole inputs, until they make up `share`. Their text decides which, so runs with other seeds share a dev set."""
    inputs, lots = _input_lots(ratings)
    order, sizes = np.argsort(lots), np.bincount(inputs)
    # An input that would leave too little to train on is passed over.
    order = order[sizes[order] <= len(ratings) * (1 + share) / 2][: len(order) - 1]
    before = np.cumsum(sizes[order]) - sizes[order]
    return np.isin(inputs, order[before < share * len(ratings)])


def chosen(ratings: Sequence[Rating], subset: Subset, *, training: bool) -> Bool[np.ndarray, " N"]:
    """The protocols of Sellam et al. (2020): the splits of section 5.3, and the quality drift of section 5.2."""
    kept = np.ones(len(ratings), bool) if subset.split is None else _side(ratings, subset, subset.split, training)
    if subset.skew:
        draws = np.random.default_rng([subset.split_seed, training]).random((2, len(ratings)))
        files, scores = numbered(rating.file for rating in ratings), np.array([rating.score for rating in ratings])
        order_by_score, sizes = np.lexsort((draws[0], scores, files)), np.bincount(files)
        ranks = np.argsort(order_by_score) - (np.cumsum(sizes) - sizes)[files]
        bins = 1 + ranks * DRIFT_BINS // sizes[files]
        kept &= draws[1] < (bins if training else DRIFT_BINS + 1 - bins) ** -float(subset.skew)
    return kept


def _side(ratings: Sequence[Rating], subset: Subset, count: int, training: bool) -> Bool[np.ndarray, " N"]:
    """An output that systems of both sides gave belongs to neither."""
    owners: Sequence[Sequence[Hashable]] = [rating.systems for rating in ratings]
    if subset.split_by == "input":
        inputs, by_input = _input_lots(ratings, f"{subset.split_seed} ")
        owners, lots = inputs[:, None].tolist(), dict(enumerate(by_input.tolist()))
    elif not all(owners):
        raise MbrError('a split by system needs "system" in every rating.')
    else:
        lots = {system: _lot(f"{subset.split_seed} {system}") for own in owners for system in own}  # type: ignore
    if count >= len(lots):
        raise MbrError(f"the ratings have {len(lots):,} {subset.split_by}s, so --split must be lower than that.")
    first = set(sorted(lots, key=lots.__getitem__)[:count])
    return np.array([all((owner in first) == training for owner in own) for own in owners])


def _input_lots(ratings: Sequence[Rating], salt: str = "") -> tuple[Int[np.ndarray, " N"], Int[np.ndarray, " I"]]:
    inputs = inputs_of(ratings)
    lots = np.full(inputs.max() + 1, 2**63 - 1)
    np.minimum.at(lots, inputs, [_lot(salt + rating.references[0]) for rating in ratings])
    return inputs, lots


def _lot(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
