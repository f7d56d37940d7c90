"""The masked language model of BERT and RoBERTa."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.block import Block
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import ACTIVATIONS, Dense
from mbr_jax.nn.norm import Norm
from mbr_jax.nn.picked import run_picked
from mbr_jax.nn.rows import Rows


class MaskedLm(nnx.Module):
    """The last layer stands apart from the encoder, since like the head it runs on a few tokens only."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, padding_id: int | None = None):
        self.config = config
        lower = dataclasses.replace(config, num_layers=config.num_layers - 1)
        self.encoder = Encoder(lower, rngs, padding_id=padding_id)
        self.last = Block(config, rngs)
        self.transform = Dense(config.width, config.width, dtype=config.dtype, rngs=rngs)
        self.norm = Norm(config, config.width)
        self.output = Dense(config.width, config.vocab_size, dtype=config.dtype, result="float32", rngs=rngs)

    def __call__(self, rows: Rows, places: Int[Array, "B K"]) -> Float[Array, "B K V"]:
        """The logits at `places` of each row."""
        visible = jnp.take_along_axis(rows.sentences, places, axis=1)[..., None] == rows.sentences[:, None]
        x = run_picked(self.last, self.encoder.layers(rows), places, visible)
        return self.output(self.norm(ACTIVATIONS[self.config.activation](self.transform(x))))
