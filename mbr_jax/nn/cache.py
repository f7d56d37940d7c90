"""The decoder's keys and values, kept in numbered slots.

A slot holds one token's key and value. A sequence is a list of slot numbers, so sequences that share a prefix
or a source share its slots, and forking, reordering or dropping sequences moves no data. Attention reads a few
slots per turn of a loop whose length is decided at run time: one compilation serves all lengths, at their own cost.

Axes: `C` slots, `A` heads, `K` head size, cut into `F` folds of `P`; `G` groups of `Q` queries; `S` slots of a turn.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.nn.attention import MASKED
from mbr_jax.nn.layers import matmul_precision

PAGE = 32
"""Consecutive slots of the sources that a group reads per turn."""

# A turn gives the masked scores of its slots, and a function from their weights to the sum of their values.
Turn = tuple[Array, Callable[[Array], Array]]


class LayerCache(NamedTuple):
    keys: Float[Array, "C*F A*P"]
    """Folded, so that most of a dot product is adding whole rows, which a CPU does at the speed of its memory."""
    values: Float[Array, "C A K"]

    @classmethod
    def empty(cls, num_slots: int, num_heads: int, head_size: int, dtype: str) -> Self:
        folds = _num_folds(head_size)
        keys = jnp.zeros((num_slots * folds, num_heads * head_size // folds), dtype)
        return cls(keys, jnp.zeros((num_slots, num_heads, head_size), dtype))

    def write(self, slots: Int[Array, "*N"], keys: Float[Array, "*N A K"], values: Float[Array, "*N A K"]) -> Self:
        """Padding passes a slot beyond the cache, and is not written."""
        folds = _num_folds(keys.shape[-1])
        return self._replace(
            keys=self.keys.at[slots[..., None] * folds + jnp.arange(folds)].set(_folded(keys), mode="drop"),
            values=self.values.at[slots].set(values, mode="drop"),
        )

    def attend_own(
        self,
        queries: Float[Array, "B A K"],
        slots: Int[Array, "B T S"],
        bias: Float[Array, "B T S #A"],
        longest: Int[Array, ""],
    ) -> Float[Array, "B A K"]:
        """Each query attends to its own slots, a span per turn. `bias` masks those beyond its prefix."""
        size, heads, folds = slots.shape[-1], queries.shape[1], _num_folds(queries.shape[-1])
        query_rows = _folded(queries).astype(jnp.float32)

        def turn(index: Int[Array, ""]) -> Turn:
            # Neighbouring rows got neighbouring slots, so reading row after row walks through memory in order.
            span = slots[:, index].T
            # Sums that are spelled out fuse with the reads; written as products, they copy the slots first.
            products = sum(query_rows[:, fold] * _read(self.keys, span * folds + fold) for fold in range(folds))

            def mix(weights: Float[Array, "B S A"]) -> Float[Array, "B A K"]:
                return jnp.asarray(sum(weights[:, s, :, None] * _read(self.values, span[s]) for s in range(size)))

            return _sum_per_head(jnp.asarray(products), heads).swapaxes(0, 1) + bias[:, index], mix

        return _running_softmax(queries, (longest + size - 1) // size, turn, axis=-2)

    def attend_pages(
        self, queries: Float[Array, "G Q A K"], pages: Int[Array, "G U"], bounds: Int[Array, "G Q 2"]
    ) -> Float[Array, "G Q A K"]:
        """Each group reads its `pages` once, up to a -1; each query attends to the slots within its `bounds`."""
        queries = queries.swapaxes(1, 2)
        einsum = functools.partial(
            jnp.einsum, precision=matmul_precision(queries.dtype), preferred_element_type=jnp.float32
        )

        def turn(index: Int[Array, ""]) -> Turn:
            page = pages[:, index]
            keys, values = (_read(x.reshape(len(self.values) // PAGE, -1, *x.shape[1:]), page) for x in self)
            keys = keys.reshape(*values.shape[:2], _num_folds(values.shape[-1]), values.shape[2], -1).swapaxes(2, 3)
            scores = einsum("gaqk,gsak->gaqs", queries, keys.reshape(values.shape))
            slots = page[:, None, None] * PAGE + jnp.arange(PAGE)
            visible = (bounds[..., :1] <= slots) & (slots < bounds[..., 1:])

            def mix(weights: Float[Array, "G A Q S"]) -> Float[Array, "G A Q K"]:
                return einsum("gaqs,gsak->gaqk", weights.astype(values.dtype), values)

            return jnp.where(visible[:, None], scores, MASKED), mix

        return _running_softmax(queries, (pages >= 0).sum(axis=1).max(), turn, axis=-1).swapaxes(1, 2)


Cache = list[LayerCache]


def _running_softmax(
    queries: Float[Array, "... K"], num_turns: Int[Array, ""], turn: Callable[[Array], Turn], axis: int
) -> Float[Array, "... K"]:
    """A turn's scores have the leading axes of `queries`, and their slots on `axis`."""

    def update(index: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, mixed = state
        scores, mix = turn(index)
        new_peak = jnp.maximum(peak, scores.max(axis))
        weights, decay = jnp.exp(scores - jnp.expand_dims(new_peak, axis)), jnp.exp(peak - new_peak)
        return new_peak, total * decay + weights.sum(axis), mixed * decay[..., None] + mix(weights)

    zeros = jnp.zeros(queries.shape, jnp.float32)
    _, total, mixed = jax.lax.fori_loop(0, num_turns, update, (zeros[..., 0] + MASKED, zeros[..., 0], zeros))
    return (mixed / total[..., None]).astype(queries.dtype)


def _num_folds(head_size: int) -> int:
    return math.gcd(head_size, 4)


def _folded(x: Float[Array, "... A K"]) -> Float[Array, "... F A*P"]:
    folds = _num_folds(x.shape[-1])
    return x.reshape(*x.shape[:-1], folds, -1).swapaxes(-2, -3).reshape(*x.shape[:-2], folds, -1)


def _read(stored: Array, indices: Int[Array, "*N"]) -> Array:
    return stored.at[indices].get(mode="clip", wrap_negative_indices=False)


def _sum_per_head(products: Float[Array, "S B A*P"], heads: int) -> Float[Array, "S B A"]:
    """XLA on CPU is slow at many short sums, and fast at the same as a matrix product."""
    adder = np.repeat(np.eye(heads, dtype=np.float32), products.shape[-1] // heads, axis=0)
    return jax.lax.platform_dependent(
        products, cpu=lambda x: x @ adder, default=lambda x: x.reshape(*x.shape[:-1], heads, -1).sum(axis=-1)
    )
