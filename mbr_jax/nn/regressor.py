"""BLEURT's network (Sellam et al., 2020): an encoder, and a number read off its first token."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Dense
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.rows import Rows


class Regressor(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, head_sizes: tuple[int, ...] = (1,)):
        """The last of `head_sizes` is the output's. The others are ReLU layers, which published checkpoints lack."""
        self.head_sizes, self.output_shape = head_sizes, head_sizes[-1:] if head_sizes[-1] > 1 else ()
        self.encoder = Encoder(config, rngs)
        self.pooler = Dense(config.width, config.width, dtype="float32", rngs=rngs)
        sizes = itertools.pairwise((config.width, *head_sizes))
        self.head = nnx.List(Dense(inputs, outputs, dtype="float32", rngs=rngs) for inputs, outputs in sizes)

    def __call__(
        self, tokens: Int[Array, "B T"], lengths: Int[Array, " B"], segments: Int[Array, "B T"]
    ) -> Float[Array, "B ..."]:
        return self._outputs(self.encoder(tokens, lengths, segments, keep=1)[:, 0]).reshape(-1, *self.output_shape)

    def packed(self, rows: Rows, segments: Int[Array, "B T"], slots: int, mode: Mode) -> Float[Array, "B S K"]:
        """For training. The first tokens of a row's pairs stand together at its start, in up to `slots` places."""
        return self._outputs(self.encoder.packed(rows, mode, segments, keep=slots))

    def _outputs(self, first: Float[Array, "... D"]) -> Float[Array, "... K"]:
        x = jnp.tanh(self.pooler(first))
        *hidden, output = self.head
        for layer in hidden:
            x = jax.nn.relu(layer(x))
        return output(x)
