"""From token ids to the input of the first layer."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.layers import Dense, product
from mbr_jax.nn.norm import Norm
from mbr_jax.nn.positions import sinusoids


class Embedding(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        size = config.embedding_size or config.width
        table = functools.partial(nnx.Embed, features=size, param_dtype=jnp.dtype(config.dtype), rngs=rngs)
        self.config = config
        self.tokens = table(config.vocab_size)
        if config.positions == "learned":
            self.positions = table(config.max_positions)
        if config.num_segments:
            self.segments = table(config.num_segments)
        if not config.norm_first:
            self.norm = Norm(config, size)
        if config.embedding_size:
            self.projection = Dense(size, config.width, dtype=config.dtype, rngs=rngs)

    def __call__(
        self, tokens: Int[Array, "B T"], positions: Int[Array, "#B #T"], segments: Int[Array, "B T"] | None = None
    ) -> Float[Array, "B T D"]:
        config = self.config
        # Read before any rounding, so that in training the gradients of a frequent token add up in float32.
        x = jnp.take(self.tokens.embedding[...], tokens, axis=0).astype(jnp.float32)
        if config.num_segments:
            x += self.segments(jnp.zeros_like(tokens) if segments is None else segments)
        if config.positions == "learned":
            x += self.positions(positions)
        elif config.positions == "sinusoidal":
            x = x * x.shape[-1] ** 0.5 + sinusoids(positions, x.shape[-1])
        x = x.astype(config.dtype) if config.norm_first else self.norm(x)
        return self.projection(x) if config.embedding_size else x

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        return product(x, self.tokens.embedding[...].T, "float32")
