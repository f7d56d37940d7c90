"""From token ids to the input of the first layer."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.layers import Dense, product
from mbr_jax.nn.norm import Norm
from mbr_jax.nn.positions import sinusoids

FEW_ROWS = 32
"""For so few, transposing the table would take JAX 0.10 on CPU ten times as long as the product."""


class Embedding(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, has_tokens: bool = True):
        """Without `has_tokens` it can only `place` the vectors that another looks up."""
        size = config.embedding_size or config.width
        table = functools.partial(nnx.Embed, features=size, param_dtype=jnp.dtype(config.dtype), rngs=rngs)
        self.config = config
        if has_tokens:
            self.tokens = table(config.vocab_size)
        if config.positions == "learned":
            self.positions = table(config.position_offset + config.max_positions)
        if config.num_segments:
            self.segments = table(config.num_segments)
        self.has_norm = not config.norm_first if config.embedding_norm is None else config.embedding_norm
        if self.has_norm:
            self.norm = Norm(config, size)
        if config.embedding_size:
            self.projection = Dense(size, config.width, dtype=config.dtype, rngs=rngs)

    def __call__(
        self, tokens: Int[Array, "B T"], positions: Int[Array, "#B #T"], segments: Int[Array, "B T"] | None = None
    ) -> Float[Array, "B T D"]:
        return self.place(self.look_up(tokens), positions, segments)

    def look_up(self, tokens: Int[Array, "B T"]) -> Float[Array, "B T E"]:
        # Read before any rounding, so that in training the gradients of a frequent token add up in float32.
        return jnp.take(self.tokens.embedding[...], tokens, axis=0).astype(jnp.float32)

    def place(
        self, x: Float[Array, "B T E"], positions: Int[Array, "#B #T"], segments: Int[Array, "B T"] | None = None
    ) -> Float[Array, "B T D"]:
        config, size = self.config, x.shape[-1]
        if config.positions == "sinusoidal" if config.scale_embedding is None else config.scale_embedding:
            x *= size**0.5
        if config.num_segments:
            x += self.segments(jnp.zeros(x.shape[:-1], jnp.int32) if segments is None else segments)
        if config.positions == "learned":
            # Callers keep texts within the table, but padding may pass it, and would spread NaN from there.
            x += self.positions(jnp.minimum(positions, config.max_positions - 1) + config.position_offset)
        elif config.positions == "sinusoidal":
            x += sinusoids(positions + config.position_offset, size, endpoint=config.sinusoid_endpoint)
        x = self.norm(x) if self.has_norm else x.astype(config.dtype)
        return self.projection(x) if config.embedding_size else x

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        table = self.tokens.embedding[...]
        if x.ndim == 2 and len(x) <= FEW_ROWS:
            return jax.lax.optimization_barrier(product(table.astype(x.dtype), x.T, "float32")).T
        return product(x, table.T, "float32")
