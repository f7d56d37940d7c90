"""Multi-head attention. Axes: `B` batch, `T` queries, `U` keys, `A` heads, `K` head size."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.layers import Dense, matmul_precision

MASKED = -1e30

Mix = Callable[..., Array]
"""Takes queries, then keys and values unless it has its own, and returns a mix of values per query."""


class Attention(nnx.Module):
    """The projections of attention. Which keys a query sees is up to the `mix` it is given."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        layer = functools.partial(Dense, dtype=config.dtype, bias=config.use_bias, rngs=rngs)
        inner = config.num_heads * config.head_size
        self.heads = (config.num_heads, config.head_size)
        self.scale = config.head_size**-0.5 if config.scale_queries else 1.0
        self.query = layer(config.width, inner)
        self.key = layer(config.width, inner)
        self.value = layer(config.width, inner)
        self.out = layer(inner, config.width)

    def keys_values(self, memory: Float[Array, "... D"]) -> tuple[Float[Array, "... A K"], ...]:
        shape = (*memory.shape[:-1], *self.heads)
        return self.key(memory).reshape(shape), self.value(memory).reshape(shape)

    def __call__(
        self, x: Float[Array, "... D"], memory: Float[Array, "... D"] | None, mix: Mix
    ) -> Float[Array, "... D"]:
        queries = self.query(x).reshape(*x.shape[:-1], *self.heads) * self.scale
        mixed = mix(queries) if memory is None else mix(queries, *self.keys_values(memory))
        return self.out(mixed.reshape(*x.shape[:-1], -1))


def attend(
    queries: Float[Array, "B T A K"],
    keys: Float[Array, "B U A K"],
    values: Float[Array, "B U A K"],
    *,
    visible: Bool[Array, "#B #T U"],
    bias: Float[Array, "A T U"] | None = None,
) -> Float[Array, "B T A K"]:
    """Attention over whole sequences."""
    einsum = functools.partial(jnp.einsum, precision=matmul_precision(queries.dtype))
    scores = einsum("btak,buak->batu", queries, keys, preferred_element_type=jnp.float32)
    if bias is not None:
        scores += bias[:, : queries.shape[1]]
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, MASKED))
    return einsum("batu,buak->btak", weights.astype(values.dtype), values)
