"""From a step's logits to next tokens. Axes: `B` rows, `V` vocabulary, `W` tokens chosen per row."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

BLOCK = 128


class Identities(NamedTuple):
    """With the position, all that a draw's randomness depends on."""

    seed: UInt32[Array, ""]
    segments: Int[Array, " B"]
    draws: Int[Array, "B W"]


class Chooser(Protocol):
    """Hashable, since it is a static argument of the jitted step."""

    @property
    def width(self) -> int: ...

    def __call__(
        self, logits: Float[Array, "B V"], identities: Identities, position: Int[Array, ""]
    ) -> tuple[Int[Array, "B W"], Float[Array, "B W"]]:
        """Tokens, and their log-probabilities under the model itself."""


@dataclasses.dataclass(frozen=True)
class Best:
    """The most probable tokens, for beam search."""

    width: int

    def __call__(
        self, logits: Float[Array, "B V"], identities: Identities, position: Int[Array, ""]
    ) -> tuple[Int[Array, "B W"], Float[Array, "B W"]]:
        best, tokens = jax.lax.top_k(logits, self.width)
        return tokens, best - jax.nn.logsumexp(logits, axis=1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Independent draws from each row. Temperature applies first; a truncation keeps ties and the best token."""

    temperature: float = 1.0
    epsilon: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    width: ClassVar[int] = 8

    def __call__(
        self, logits: Float[Array, "B V"], identities: Identities, position: Int[Array, ""]
    ) -> tuple[Int[Array, "B W"], Float[Array, "B W"]]:
        logits = jnp.pad(logits, ((0, 0), (0, -logits.shape[1] % BLOCK)), constant_values=-jnp.inf)
        blocks = logits.reshape(len(logits), -1, BLOCK)
        peak = logits.max(axis=1)[:, None, None]
        total = _block_sums(lambda values: jnp.exp(values - peak), blocks).sum(axis=1, keepdims=True)

        def tempered(values: Float[Array, "B M L"]) -> Float[Array, "B M L"]:
            return (values - peak) if self.temperature == 1 else (values - peak) / self.temperature

        floor = self._floor(tempered(blocks).reshape(logits.shape), total)

        def weights(values: Float[Array, "B M L"]) -> Float[Array, "B M L"]:
            kept = jnp.exp(tempered(values))
            return kept if floor is None else jnp.where(tempered(values) >= floor[:, None], kept, 0.0)

        # A block, then a token in it: far cheaper than a Gumbel variate for each token of the vocabulary.
        outer, inner = _halvings(blocks.shape[1]), _halvings(BLOCK)
        uniforms = _uniforms(identities, position, outer + inner)
        block = _descend(_block_sums(weights, blocks)[:, None], uniforms[..., :outer])
        chosen = jnp.take_along_axis(blocks, block[..., None], axis=1, mode="clip")
        tokens = block * BLOCK + _descend(weights(chosen), uniforms[..., outer:])
        return tokens, jnp.take_along_axis(logits, tokens, axis=1, mode="clip") - peak[:, 0] - jnp.log(total)

    def _floor(self, scores: Float[Array, "B V"], total: Float[Array, "B 1"]) -> Float[Array, "B 1"] | None:
        """The lowest score that may be drawn. The best token scores 0; `total` sums the untempered weights."""
        if self.top_k is not None:
            return jax.lax.top_k(scores, min(self.top_k, scores.shape[1]))[0].min(axis=1, keepdims=True)
        if self.temperature != 1:
            total = jnp.exp(scores).sum(axis=1, keepdims=True)
        if self.epsilon is not None:
            return jnp.minimum(jnp.log(self.epsilon * total), 0.0)
        if self.top_p is not None:
            return _nucleus_floor(scores, self.top_p * total)
        return None


def _block_sums(weigh: Callable[[Array], Array], blocks: Float[Array, "B M L"]) -> Float[Array, "B M"]:
    """Adds a few slices by hand first: XLA on CPU would store every weight before summing them."""
    return jnp.sum(sum(weigh(part) for part in jnp.split(blocks, 8, axis=2)), axis=2)


def _nucleus_floor(scores: Float[Array, "B V"], mass: Float[Array, "B 1"]) -> Float[Array, "B 1"]:
    """The highest floor that keeps `mass`, found bit by bit, which is exact and cheaper than a sort."""
    weights = jnp.exp(scores)

    def as_floor(bits: Int[Array, "B 1"]) -> Float[Array, "B 1"]:
        return -jax.lax.bitcast_convert_type(bits, jnp.float32)

    def settle(index: Int[Array, ""], bits: Int[Array, "B 1"]) -> Int[Array, "B 1"]:
        trial = bits & ~(1 << (30 - index))
        kept = jnp.where(scores >= as_floor(trial), weights, 0.0).sum(axis=1, keepdims=True)
        return jnp.where(kept >= mass, trial, bits)

    bits = jax.lax.fori_loop(0, 31, settle, jnp.full(mass.shape, 2**31 - 1, jnp.int32))
    return as_floor(jnp.minimum(bits, np.float32(np.inf).view(np.int32)))


def _halvings(size: int) -> int:
    return (size - 1).bit_length()


def _uniforms(identities: Identities, position: Int[Array, ""], count: int) -> Float[Array, "B W L"]:
    def for_draw(segment: Int[Array, ""], draw: Int[Array, ""]) -> Float[Array, " L"]:
        key = jax.random.wrap_key_data(jnp.array([identities.seed, segment], jnp.uint32), impl="threefry2x32")
        return jax.random.uniform(jax.random.fold_in(key, draw << 16 | position), (count,), jnp.float32)

    return jax.vmap(jax.vmap(for_draw, in_axes=(None, 0)))(identities.segments, identities.draws)


def _descend(weights: Float[Array, "B #W M"], uniforms: Float[Array, "B W L"]) -> Int[Array, "B W"]:
    """Draws an index by halving the range with one coin per level.

    Unlike a cumulative sum, this keeps the small weights of the tail exact, never lands on a weight of
    zero, and has only one boundary per level for a rounding difference between batch shapes to move.
    """
    levels = uniforms.shape[-1]
    weights = jnp.pad(weights, ((0, 0), (0, 0), (0, 2**levels - weights.shape[-1])))
    index = jnp.zeros(uniforms.shape[:-1], jnp.int32)
    for level in range(levels):
        halves = weights.reshape(*weights.shape[:2], 2, -1)
        sums = halves.sum(axis=-1)
        right = uniforms[..., level] < sums[..., 1] / (sums[..., 0] + sums[..., 1])
        weights = jnp.where(right[..., None], halves[:, :, 1], halves[:, :, 0])
        index = 2 * index + right
    return index
