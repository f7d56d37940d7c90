"""BLEURT's network (Sellam et al., 2020): an encoder, and a number read off its first token."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Dense


class Regressor(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, head_sizes: tuple[int, ...] = ()):
        """`head_sizes` are the ReLU layers before the output, which the published checkpoints lack."""
        self.encoder = Encoder(config, rngs)
        self.pooler = Dense(config.width, config.width, dtype="float32", rngs=rngs)
        sizes = itertools.pairwise((config.width, *head_sizes, 1))
        self.head = nnx.List(Dense(inputs, outputs, dtype="float32", rngs=rngs) for inputs, outputs in sizes)

    def __call__(
        self, tokens: Int[Array, "B T"], lengths: Int[Array, " B"], segments: Int[Array, "B T"]
    ) -> Float[Array, " B"]:
        x = jnp.tanh(self.pooler(self.encoder(tokens, lengths, segments, keep=1)[:, 0]))
        *hidden, output = self.head
        for layer in hidden:
            x = jax.nn.relu(layer(x))
        return output(x)[:, 0]
