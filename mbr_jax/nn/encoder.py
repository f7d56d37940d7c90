"""The transformer encoder: BERT, RemBERT, and the first half of a translation model."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.attention import attend
from mbr_jax.nn.block import Block
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.embedding import Embedding
from mbr_jax.nn.layers import norm
from mbr_jax.nn.positions import RelativeBias


class Encoder(nnx.Module):
    """Its layers are stacked on a leading axis and scanned, so depth adds no compilation time."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.config = config
        self.embedding = Embedding(config, rngs)
        if config.positions == "relative":
            self.relative_bias = RelativeBias(config, rngs, bidirectional=True)
        keys = jax.random.split(rngs.params(), config.num_layers)
        self.blocks = jax.vmap(lambda key: Block(config, nnx.Rngs(key)))(keys)
        if config.norm_first:
            self.norm = norm(config, config.width, rngs)

    def __call__(
        self,
        tokens: Int[Array, "B T"],
        lengths: Int[Array, " B"],
        segments: Int[Array, "B T"] | None = None,
        *,
        keep: int | None = None,
    ) -> Float[Array, "B T D"]:
        """With `keep`, returns that many leading tokens, and skips the last layer's work on the rest."""
        config = self.config
        positions = jnp.arange(tokens.shape[1])[None]
        bias = self.relative_bias.square(tokens.shape[1]) if config.positions == "relative" else None
        mix = functools.partial(attend, visible=(positions < lengths[:, None])[:, None], bias=bias)

        def block(layer: int | Int[Array, ""]) -> Block:
            return jax.tree.map(lambda stacked: stacked[layer], self.blocks)

        x = self.embedding(tokens, positions, segments)
        full_layers = config.num_layers - (keep is not None)
        x = jax.lax.fori_loop(0, full_layers, lambda layer, x: block(layer)(x, mix), x)
        if keep is not None:
            x = block(full_layers)(x, mix, keep=keep)
        return self.norm(x) if config.norm_first else x
