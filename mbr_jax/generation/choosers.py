"""From a step's logits to next tokens.

Axes: `B` rows, `V` vocabulary, cut into `M` blocks of `L`; `W` tokens chosen per row, with `C` coins each.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

BLOCK = 128

Chosen = tuple[Int[Array, "B W"], Float[Array, "B W"]]
"""Tokens, and their log-probabilities under the model itself."""


class Chooser(Protocol):
    """Hashable, since it is a static argument of a jitted function."""

    @property
    def width(self) -> int: ...

    def __call__(self, logits: Float[Array, "B V"], coins: Float[Array, "B W C"]) -> Chosen: ...


def num_coins(vocab_size: int) -> int:
    """Uniform numbers that one draw needs: one for each halving of the vocabulary."""
    return _halvings(-(-vocab_size // BLOCK)) + _halvings(BLOCK)


@dataclasses.dataclass(frozen=True)
class Best:
    """The most probable tokens, for beam search."""

    width: int

    def __call__(self, logits: Float[Array, "B V"], coins: Float[Array, "B W C"]) -> Chosen:
        blocks, peaks = _in_blocks(logits)
        peak = peaks.max(axis=1, keepdims=True)
        total = _total(lambda values: jnp.exp(values - peak[..., None]), blocks)
        blocks, numbers = _shortlist(blocks, peaks, self.width)
        best, places = jax.lax.top_k(blocks.reshape(len(logits), -1), self.width)
        return _pick(numbers, places // BLOCK) * BLOCK + places % BLOCK, best - peak - jnp.log(total)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Independent draws from each row. Temperature applies first; a truncation keeps ties and the best token."""

    temperature: float = 1.0
    epsilon: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    width: ClassVar[int] = 8

    def __call__(self, logits: Float[Array, "B V"], coins: Float[Array, "B W C"]) -> Chosen:
        """Draws a block, then a token in it: far cheaper than a Gumbel variate for each token of the vocabulary."""
        blocks, peaks = _in_blocks(logits)
        peak = peaks.max(axis=1)[:, None, None]

        def tempered(values: Float[Array, "B M L"]) -> Float[Array, "B M L"]:
            return values - peak if self.temperature == 1 else (values - peak) / self.temperature

        total = _total(lambda values: jnp.exp(values - peak), blocks)
        tempered_total = total if self.temperature == 1 else _total(lambda values: jnp.exp(tempered(values)), blocks)
        # No more blocks than this can hold a token that is kept.
        most = self.top_k or (int(1 / self.epsilon) + 1 if self.epsilon else blocks.shape[1])
        shortlist, numbers = _shortlist(blocks, peaks, most)
        floor = self._floor(tempered, shortlist, tempered_total)

        def weights(values: Float[Array, "B M L"]) -> Float[Array, "B M L"]:
            scores = tempered(values)
            return jnp.exp(scores) if floor is None else jnp.where(scores >= floor[..., None], jnp.exp(scores), 0.0)

        sums = _block_sums(weights, shortlist)
        if shortlist is not blocks:
            # Back in the vocabulary's order, or a rounding difference between two peaks would change the draws.
            sums = jnp.put_along_axis(jnp.zeros_like(peaks), numbers, sums, axis=1, inplace=False)
        block = _descend(sums[:, None], coins[..., _halvings(BLOCK) :])
        tokens = block * BLOCK + _descend(weights(_pick(blocks, block[..., None])), coins)
        return tokens, _pick(logits, tokens) - peak[:, 0] - jnp.log(total)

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


def _in_blocks(logits: Float[Array, "B V"]) -> tuple[Float[Array, "B M L"], Float[Array, "B M"]]:
    """The blocks, and the highest logit of each."""
    logits = jnp.pad(logits, ((0, 0), (0, -logits.shape[1] % BLOCK)), constant_values=-jnp.inf)
    blocks = logits.reshape(len(logits), -1, BLOCK)
    return blocks, blocks.max(axis=2)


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


def _descend(weights: Float[Array, "B #W N"], coins: Float[Array, "B W C"]) -> Int[Array, "B W"]:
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

    def halve(level: Int[Array, ""], node: Int[Array, "B W"]) -> Int[Array, "B W"]:
        children = jnp.take_along_axis(sums, 2 * node[..., None] + jnp.arange(2), axis=-1, mode="clip")
        return 2 * node + (coins[..., level] < children[..., 1] / (children[..., 0] + children[..., 1]))

    root = jnp.ones(coins.shape[:-1], jnp.int32)
    return (jax.lax.fori_loop(0, levels, halve, root) if levels else root) - 2**levels
