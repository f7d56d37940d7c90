"""From a step's logits to next tokens.

Axes: `B` rows, `V` vocabulary, cut into `M` blocks of `L`; `S` seats, each one draw from a row, with `C` coins.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

BLOCK = 128

SEATS_PER_ROW = 8

Chosen = tuple[Int[Array, "..."], Float[Array, "..."]]
"""Tokens, and their log-probabilities under the model itself."""
Chooser = Callable[..., Chosen]
"""Takes the logits and arguments of its own. Hashable, since it is a static argument of a jitted function."""


@functools.partial(jax.jit, static_argnames="vocab_size")
def toss_coins(seed: UInt32[Array, ""], identities: UInt32[Array, "S 3"], vocab_size: int) -> Float[Array, "S C"]:
    """For each segment, draw and position, a uniform number for each halving of the vocabulary."""
    count = _halvings(-(-vocab_size // BLOCK)) + _halvings(BLOCK)

    def toss(segment: Array, draw: Array, position: Array) -> Float[Array, " C"]:
        key = jax.random.wrap_key_data(jnp.stack([seed, segment]), impl="threefry2x32")
        return jax.random.uniform(jax.random.fold_in(key, draw << 16 | position), (count,), jnp.float32)

    return jax.vmap(toss)(*identities.T)


@dataclasses.dataclass(frozen=True)
class Best:
    """The most probable tokens, for beam search."""

    width: int
    barred: tuple[int, ...] = ()

    def __call__(self, logits: Float[Array, "B V"]) -> Chosen:
        blocks, peaks = _in_blocks(logits, self.barred)
        peak, total = _normaliser(blocks, peaks)
        blocks, numbers = _shortlist(blocks, peaks, self.width)
        best, places = jax.lax.top_k(blocks.reshape(len(logits), -1), self.width)
        tokens = _pick(numbers, places // BLOCK) * BLOCK + places % BLOCK
        return tokens, best - peak[:, 0] - _log_total(logits, self.barred, peak, total)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """A draw for each seat, from the row that it names.

    Temperature applies first; a truncation keeps ties and the best token.
    """

    temperature: float = 1.0
    epsilon: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    barred: tuple[int, ...] = ()
    """Tokens that are never drawn. They are taken out before all else."""

    def __call__(self, logits: Float[Array, "B V"], seats: Int[Array, " S"], coins: Float[Array, "_ C"]) -> Chosen:
        """Draws a block, then a token in it: far cheaper than a Gumbel variate for each token of the vocabulary."""
        blocks, peaks = _in_blocks(logits, self.barred)
        peak, total = _normaliser(blocks, peaks)

        def tempered(values: Float[Array, "N M L"], rows: Any = slice(None)) -> Float[Array, "N M L"]:
            return values - peak[rows] if self.temperature == 1 else (values - peak[rows]) / self.temperature

        tempered_total = total if self.temperature == 1 else _total(lambda values: jnp.exp(tempered(values)), blocks)
        # No more blocks than this can hold a token that is kept.
        most = self.top_k or (int(1 / self.epsilon) + 1 if self.epsilon else blocks.shape[1])
        shortlist, numbers = _shortlist(blocks, peaks, most)
        floor = self._floor(tempered, shortlist, tempered_total)

        def weights(values: Float[Array, "N M L"], rows: Any = slice(None)) -> Float[Array, "N M L"]:
            scores = tempered(values, rows)
            return jnp.exp(scores) if floor is None else jnp.where(scores >= floor[rows, None], jnp.exp(scores), 0.0)

        sums = _block_sums(weights, shortlist)
        if shortlist is not blocks:
            # Back in the vocabulary's order, or a rounding difference between two peaks would change the draws.
            sums = jnp.put_along_axis(jnp.zeros_like(peaks), numbers, sums, axis=1, inplace=False)
        coins = coins[: len(seats)]
        block = _descend(sums, seats, coins[:, _halvings(BLOCK) :])
        within = _descend(weights(blocks[seats, block, None], seats)[:, 0], jnp.arange(len(seats)), coins)
        tokens = block * BLOCK + within
        return tokens, logits[seats, tokens] - peak[seats, 0, 0] - _log_total(logits, self.barred, peak, total)[
            seats, 0
        ]

    def _floor(
        self, tempered: Callable[[Array], Array], blocks: Float[Array, "B M L"], total: Float[Array, "B 1"]
    ) -> Float[Array, "B 1"] | None:
        """The lowest tempered score that may be drawn. The best token scores 0."""
        if self.top_k is not None:
            scores = tempered(blocks).reshape(len(blocks), -1)
            return jax.lax.top_k(scores, min(self.top_k, scores.shape[1]))[0].min(axis=1, keepdims=True)
        if self.epsilon is not None:
            return jnp.minimum(jnp.log(self.epsilon * total), 0.0)
        if self.top_p is not None:
            return _nucleus_floor(tempered, blocks, self.top_p * total)
        return None


def _nucleus_floor(
    tempered: Callable[[Array], Array], blocks: Float[Array, "B M L"], mass: Float[Array, "B 1"]
) -> Float[Array, "B 1"]:
    """The highest floor that keeps `mass`, found bit by bit, which is exact and cheaper than a sort."""
    weights = jnp.exp(tempered(blocks))

    def settle(index: Int[Array, ""], bits: Int[Array, "B 1"]) -> Int[Array, "B 1"]:
        trial = bits | 1 << (29 - index)
        least = jax.lax.bitcast_convert_type(trial, jnp.float32)
        kept = _total(lambda values: jnp.where(values >= least[..., None], values, 0.0), weights)
        return jnp.where((kept >= mass) & (least <= 1), trial, bits)

    least = jax.lax.bitcast_convert_type(jax.lax.fori_loop(0, 30, settle, jnp.zeros(mass.shape, jnp.int32)), "float32")
    return jnp.where(weights >= least[..., None], tempered(blocks), 0.0).min(axis=(1, 2))[:, None]


def _in_blocks(
    logits: Float[Array, "B V"], barred: tuple[int, ...]
) -> tuple[Float[Array, "B M L"], Float[Array, "B M"]]:
    """The blocks without the `barred` tokens, and the highest logit of each."""
    if barred:
        logits = jnp.where(np.isin(np.arange(logits.shape[1]), barred), -jnp.inf, logits)
    logits = jnp.pad(logits, ((0, 0), (0, -logits.shape[1] % BLOCK)), constant_values=-jnp.inf)
    blocks = logits.reshape(len(logits), -1, BLOCK)
    return blocks, blocks.max(axis=2)


def _normaliser(
    blocks: Float[Array, "B M L"], peaks: Float[Array, "B M"]
) -> tuple[Float[Array, "B 1 1"], Float[Array, "B 1"]]:
    """Each row's highest logit, and the sum of its weights relative to that."""
    peak = peaks.max(axis=1)[:, None, None]
    return peak, _total(lambda values: jnp.exp(values - peak), blocks)


def _log_total(
    logits: Float[Array, "B V"], barred: tuple[int, ...], peak: Float[Array, "B 1 1"], total: Float[Array, "B 1"]
) -> Float[Array, "B 1"]:
    """Counts the barred tokens in again, since the log-probabilities that we report are the model's own."""
    terms = (logits[:, token, None] - peak[:, 0] for token in barred)
    return functools.reduce(jnp.logaddexp, terms, jnp.log(total))


def _shortlist(
    blocks: Float[Array, "B M L"], peaks: Float[Array, "B M"], count: int
) -> tuple[Float[Array, "B N L"], Int[Array, "#B N"]]:
    """The `count` blocks with the highest peaks, and their numbers."""
    if count >= blocks.shape[1]:
        return blocks, jnp.arange(blocks.shape[1])[None]
    numbers = jax.lax.top_k(peaks, count)[1]
    return _pick(blocks, numbers[..., None]), numbers


def _block_sums(weigh: Callable[[Array], Array], blocks: Float[Array, "B M L"]) -> Float[Array, "B M"]:
    """Adds a few slices by hand first: XLA on CPU would store every weight before summing them."""
    return jnp.sum(sum(weigh(part) for part in jnp.split(blocks, 8, axis=2)), axis=2)


def _total(weigh: Callable[[Array], Array], blocks: Float[Array, "B M L"]) -> Float[Array, "B 1"]:
    return _block_sums(weigh, blocks).sum(axis=1, keepdims=True)


def _pick(array: Array, indices: Array) -> Array:
    return jnp.take_along_axis(array, indices, axis=1, mode="clip")


def _halvings(size: int) -> int:
    return (size - 1).bit_length()


def _descend(weights: Float[Array, "B N"], seats: Int[Array, " S"], coins: Float[Array, "S C"]) -> Int[Array, " S"]:
    """Draws an index by halving the range, with one coin per level.

    Unlike a cumulative sum, this keeps the small weights of the tail exact, never lands on a weight of zero, and
    has only one boundary per level for a rounding difference between batch shapes to move.
    """
    levels = _halvings(weights.shape[-1])
    # Node n of a binary tree has the children 2n and 2n + 1; its leaves are the weights.
    leaves = np.arange(weights.shape[-1]) + 2**levels
    above = np.zeros((len(leaves), 2 ** (levels + 1)), np.float32)
    above[np.arange(len(leaves))[:, None], leaves[:, None] >> np.arange(levels + 1)] = 1
    sums = jnp.matmul(weights, above, precision=jax.lax.Precision.HIGHEST)

    def halve(level: Int[Array, ""], node: Int[Array, " S"]) -> Int[Array, " S"]:
        left, right = sums[seats, 2 * node], sums[seats, 2 * node + 1]
        return 2 * node + (coins[:, level] < right / (left + right))

    root = jnp.ones(len(seats), jnp.int32)
    return (jax.lax.fori_loop(0, levels, halve, root) if levels else root) - 2**levels
