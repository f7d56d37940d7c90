"""Clipped n-gram matches as a matrix product: the kernel under sBLEU, chrF and chrF++.

The k-th occurrence of an n-gram in a text is a binary feature of its own, so the dot product of two texts
is the sum of the minima of their counts. Features are numbered exactly, by sorting, and never hashed.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mbr_jax.devices import Layout, round_up

PRODUCT_GAIN = 4000
"""Cells of a dense product that cost as much as counting one match directly."""
SLAB_CELLS = 1 << 25
"""Bounds the temporary arrays of very long texts."""


@dataclasses.dataclass(frozen=True)
class Units:
    """Texts as sequences of small whole numbers, end to end."""

    ids: Int[np.ndarray, " M"]
    lengths: Int[np.ndarray, " N"]

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> Self:
        points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        used = np.zeros(int(points.max(initial=0)) + 1, bool)
        used[points] = True
        ids = np.empty(len(used), np.int64)
        ids[used] = np.arange(np.count_nonzero(used))
        return cls(ids.take(points), np.array([len(text) for text in texts], np.int64))

    @classmethod
    def of_words(cls, texts: Sequence[Sequence[str]]) -> Self:
        numbers: dict[str, int] = {}
        ids = [numbers.setdefault(word, len(numbers)) for word in itertools.chain.from_iterable(texts)]
        return cls(np.array(ids, np.int64), np.array([len(text) for text in texts], np.int64))


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """The n-grams of one order in a list of texts."""

    keys: Int[np.ndarray, " M"]
    """For each occurrence, its n-gram in the high bits and its text in the low `text_bits`."""
    text_bits: int
    totals: Int[np.ndarray, " N"]

    @functools.cached_property
    def features(self) -> tuple[Int[np.ndarray, " E"], Int[np.ndarray, " F"]]:
        """The texts that have each feature, end to end, and how many those are.

        A feature of one text alone falls away: it matches only that text itself, which `totals` covers.
        """
        keys = np.sort(self.keys)
        mask = (1 << self.text_bits) - 1
        index = np.arange(len(keys), dtype=np.min_scalar_type(max(len(keys) << self.text_bits, 1 << 16)))
        # A feature is named by the place where its n-gram begins, plus the occurrence's rank in its text.
        starts, sizes = _runs(keys >> self.text_bits)
        names = np.repeat(starts.astype(index.dtype), sizes)
        names += index - np.maximum.accumulate(index * _begins_run(keys))
        entries = names << self.text_bits | (keys & mask).astype(index.dtype)
        entries.sort()
        _, sizes = _runs(entries >> self.text_bits)
        shared = sizes > 1
        return (entries[np.repeat(shared, sizes)] & mask).astype(np.intp), sizes[shared]


def extract(units: Units, max_order: int) -> Iterator[Ngrams]:
    """The n-grams of each order from 1 to `max_order`."""
    text_bits = len(units.lengths).bit_length()
    unit_bits = int(units.ids.max(initial=1)).bit_length()
    texts = np.repeat(np.arange(len(units.lengths)), units.lengths)
    grams, gram_bits = units.ids, unit_bits
    for order in range(1, max_order + 1):
        if order > 1:
            if gram_bits + unit_bits + text_bits > 63:
                distinct, grams = np.unique(grams, return_inverse=True)
                gram_bits = len(distinct).bit_length()
            grams, gram_bits = grams[:-1] << unit_bits | units.ids[order - 1 :], gram_bits + unit_bits
        owners = texts[: len(grams)]
        keys = (grams << text_bits | owners)[owners == texts[order - 1 :]]
        if gram_bits + text_bits <= 32:
            keys = keys.astype(np.uint32)
        yield Ngrams(keys, text_bits, np.maximum(units.lengths - order + 1, 0))


def _begins_run(values: np.ndarray) -> np.ndarray:
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return begins


def _runs(values: np.ndarray) -> tuple[Int[np.ndarray, " F"], Int[np.ndarray, " F"]]:
    """The start and size of each run of equal values."""
    starts = np.flatnonzero(_begins_run(values))
    sizes = np.empty_like(starts)
    sizes[:-1], sizes[-1:] = starts[1:], len(values)
    return starts, sizes - starts


@dataclasses.dataclass(frozen=True)
class _Side:
    """The rows of a block that have each feature."""

    rows: Int[np.ndarray, " E"]
    sizes: Int[np.ndarray, " F"]

    @classmethod
    def of(cls, ngrams: Ngrams, texts: Int[np.ndarray, " H"]) -> Self:
        owners, sizes = ngrams.features
        if np.array_equal(texts, np.arange(len(ngrams.totals))):
            return cls(owners, sizes)
        row_of = np.full(len(ngrams.totals), -1)
        row_of[texts] = np.arange(len(texts))
        rows = row_of.take(owners)
        return cls(rows[rows >= 0], np.add.reduceat(rows >= 0, np.cumsum(sizes) - sizes, dtype=np.intp))

    def select(self, features: np.ndarray) -> Self:
        return type(self)(self.rows[np.repeat(features, self.sizes)], self.sizes[features])

    def dense(self, shape: tuple[int, int], dtype: type, feature_axis: int) -> np.ndarray:
        matrix: np.ndarray = np.zeros(shape, dtype)
        features = np.repeat(np.arange(len(self.sizes)), self.sizes)
        down, across = (self.rows, features) if feature_axis else (features, self.rows)
        matrix.reshape(-1)[down * shape[1] + across] = 1
        return matrix


def block_matches(
    ngrams: Ngrams,
    hyps: Int[np.ndarray, " H"],
    refs: Int[np.ndarray, " R"],
    shape: tuple[int, int],
    layout: Layout | None,
) -> Int[np.ndarray, "H R"] | Int[Array, "H R"]:
    """The matches of every pair, padded to `shape`. Off the diagonal only: see `Ngrams.features`.

    Frequent features are multiplied densely, on `layout` or else by NumPy; rare ones are counted one by one.
    """
    square = hyps is refs
    left = _Side.of(ngrams, hyps)
    right = left if square else _Side.of(ngrams, refs)
    pairs = left.sizes * right.sizes
    frequent = pairs * PRODUCT_GAIN > shape[0] * shape[1]

    dtype = np.min_scalar_type(max(int(ngrams.totals.max()), 256))
    matches: np.ndarray | Array = np.zeros(shape, dtype)
    for slab in _slabs(~frequent & (pairs > 0), SLAB_CELLS * PRODUCT_GAIN // (8 * shape[0] * shape[1])):
        rare = left.select(slab)
        _count(np.asarray(matches), rare, rare if square else right.select(slab))
    for slab in _slabs(frequent, SLAB_CELLS // max(shape)):
        common, width = left.select(slab), int(np.count_nonzero(slab))
        others = common if square else right.select(slab)
        if layout is None:
            product = common.dense((shape[0], width), np.float32, 1) @ others.dense((width, shape[1]), np.float32, 0)
            matches += product.astype(dtype)
        else:
            # Each side is built in its own orientation: XLA's fast int8 product on CPU takes no transpose.
            width = round_up(width, smallest=256, steps=2)
            sides = common.dense((shape[0], width), np.int8, 1), others.dense((width, shape[1]), np.int8, 0)
            matches = _add_product(*jax.device_put((matches, sides[0]), layout.split), sides[1])
    return matches


def _slabs(chosen: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Splits a mask into masks of at most `size` features."""
    count, size = np.count_nonzero(chosen), max(size, 1)
    for start in range(0, count, size):
        yield chosen if count <= size else chosen & ((np.cumsum(chosen) - 1) // size == start // size)


def _count(matches: Int[np.ndarray, "H R"], left: _Side, right: _Side) -> None:
    """Adds one for each pair of a row and a column that share a feature."""
    partners = np.repeat(right.sizes, left.sizes)
    first_partner = np.repeat(np.cumsum(right.sizes) - right.sizes, left.sizes)
    places = np.repeat(first_partner - np.cumsum(partners) + partners, partners)
    places += np.arange(len(places))
    cells = np.repeat(left.rows * matches.shape[1], partners)
    cells += right.rows.take(places)
    np.add.at(matches.reshape(-1), cells, matches.dtype.type(1))


@jax.jit
def _add_product(matches: Int[Array, "H R"], rows: Int[Array, "H F"], columns: Int[Array, "F R"]) -> Int[Array, "H R"]:
    return matches + jnp.matmul(rows, columns, preferred_element_type=jnp.int32).astype(matches.dtype)


def aligned_matches(ngrams: Ngrams, count: int, references: Sequence[int]) -> Int[np.ndarray, " N"]:
    """For lists of `count` texts laid end to end: each text of list 0 against its fellows in `references`.

    With several references an n-gram is clipped at its highest count in any one of them, as in BLEU.
    """
    owners, sizes = ngrams.features
    lists, segments = np.divmod(owners, count)
    keys = np.repeat(np.arange(len(sizes)) * count, sizes) + segments
    own, theirs = keys[lists == 0], np.sort(keys[np.isin(lists, references)])
    found = np.append(theirs, -1)[np.searchsorted(theirs, own)] == own
    return np.bincount(own[found] % count, minlength=count)
