"""The decoder's keys and values, kept in numbered slots.

A slot holds one token's key and value. A sequence is a list of slot numbers, so sequences that share
a prefix or a source share its slots, and forking, reordering or dropping sequences moves no data.
Axes: `C` slots, `G` groups of `Q` queries that read the same slots, `A` heads, `K` head size.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mbr_jax.nn.attention import MASKED
from mbr_jax.nn.layers import matmul_precision

SPAN = 8
SHARED_SPAN = 32
"""Slots read per turn of the attention loop, by a lone query and by a group. Both divide a list's length."""


class LayerCache(NamedTuple):
    keys: Float[Array, "C A K"]
    values: Float[Array, "C A K"]

    def write(self, slots: Int[Array, "*S"], keys: Float[Array, "*S A K"], values: Float[Array, "*S A K"]) -> Self:
        """Padding passes a slot beyond the cache, and is not written."""
        return self._replace(
            keys=self.keys.at[slots].set(keys, mode="drop"), values=self.values.at[slots].set(values, mode="drop")
        )

    def attend(
        self,
        queries: Float[Array, "G Q A K"],
        slots: Int[Array, "G U"],
        lengths: Int[Array, " #G"],
        bias: Float[Array, "U A"] | None = None,
    ) -> Float[Array, "G Q A K"]:
        """Attention over each group's first `lengths` slots, by a running softmax.

        The number of turns is decided at run time: one compilation serves all lengths, at their own cost.
        """
        alone = queries.shape[1] == 1
        size = SPAN if alone else SHARED_SPAN
        einsum = functools.partial(
            jnp.einsum, precision=matmul_precision(queries.dtype), preferred_element_type=jnp.float32
        )

        def turn(index: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            peak, total, mixed = state
            span = jax.lax.dynamic_slice_in_dim(slots, index * size, size, axis=1)
            keys = _read(self.keys, span)
            if alone:
                scores = (queries[:, :, None].astype(jnp.float32) * keys[:, None]).sum(axis=-1)
            else:
                scores = einsum("gqak,guak->gqua", queries, keys)
            if bias is not None:
                scores += jax.lax.dynamic_slice_in_dim(bias, index * size, size)
            visible = index * size + jnp.arange(size) < lengths[:, None]
            scores = jnp.where(visible[:, None, :, None], scores, MASKED)

            new_peak = jnp.maximum(peak, scores.max(axis=2))
            weights, decay = jnp.exp(scores - new_peak[:, :, None]), jnp.exp(peak - new_peak)
            mixed *= decay[..., None]
            if alone:
                # Spelled out, the sum is one pass over the cache; as a product it copies the values first.
                for u in range(size):
                    mixed += weights[:, :, u, :, None] * _read(self.values, span[:, u])[:, None]
            else:
                mixed += einsum("gqua,guak->gqak", weights.astype(queries.dtype), _read(self.values, span))
            return new_peak, total * decay + weights.sum(axis=2), mixed

        start = jnp.full(queries.shape[:-1], MASKED), jnp.zeros(queries.shape[:-1]), jnp.zeros(queries.shape)
        _, total, mixed = jax.lax.fori_loop(0, (lengths.max() + size - 1) // size, turn, start)
        return (mixed / total[..., None]).astype(queries.dtype)


Cache = list[LayerCache]


def _read(stored: Float[Array, "C A K"], slots: Int[Array, "*S"]) -> Float[Array, "*S A K"]:
    return stored.at[slots].get(mode="clip", wrap_negative_indices=False)
