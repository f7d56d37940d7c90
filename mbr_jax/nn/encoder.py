"""The transformer encoder: BERT, RoBERTa, RemBERT, and the first half of a translation model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.nn.attention import Mix, attend
from mbr_jax.nn.block import Block
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.embedding import Embedding
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.norm import Norm
from mbr_jax.nn.positions import RelativeBias
from mbr_jax.nn.rows import Rows


class Encoder(nnx.Module):
    """Its layers are stacked on a leading axis and scanned, so depth adds no compilation time."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, padding_id: int | None = None):
        """With `padding_id`, `layers` has RoBERTa's positions: that token stands at its id, and others count on."""
        self.config, self.padding_id = config, padding_id
        self.embedding = Embedding(config, rngs)
        if config.positions == "relative":
            self.relative_bias = RelativeBias(config, rngs, bidirectional=True)
        keys = jax.random.split(rngs.params(), config.num_layers)
        self.blocks = jax.vmap(lambda key: Block(config, nnx.Rngs(key)))(keys)
        if config.norm_first:
            self.norm = Norm(config, config.width)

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
        mix = self._mix((positions < lengths[:, None])[:, None])

        x = self.embedding(tokens, positions, segments)
        full_layers = config.num_layers - (keep is not None)
        x = jax.lax.fori_loop(0, full_layers, lambda layer, x: self._block(layer)(x, mix), x)
        if keep is not None:
            x = self._block(full_layers)(x, mix, keep=keep)
        return self.norm(x) if config.norm_first else x

    def layers(
        self, rows: Rows, term: Callable[[Int[Array, ""] | int, Array], Array] | None = None
    ) -> Float[Array, "B T D"]:
        """The last layer's output, or the sum of `term` over the number and output of each. The embeddings are 0."""
        sees, positions = rows.sees(rows), rows.positions
        if self.padding_id is not None:
            counted = rows.tokens != self.padding_id
            before = sees & jnp.tri(sees.shape[-1], dtype=bool) & counted[:, None]
            positions = before.sum(axis=-1) * counted + self.padding_id
        first, mix = self.embedding(rows.tokens, positions), self._mix(sees)

        def layer(number: Int[Array, ""], state: tuple[Array, Any]) -> tuple[Array, Any]:
            x = self._block(number)(state[0], mix)
            return x, term and state[1] + term(number + 1, x)

        last, total = jax.lax.fori_loop(0, self.config.num_layers, layer, (first, term and term(0, first)))
        return last if total is None else total

    def packed(
        self, rows: Rows, mode: Mode, segments: Int[Array, "B T"] | None = None, *, keep: int | None = None
    ) -> Float[Array, "B T D"]:
        """For training. The layers are unrolled, since a scan would copy all that it keeps for the gradient."""
        sees = rows.sees(rows)
        stacks, structure = jax.tree.flatten(self.blocks)
        x = mode.at(0).drop(self.embedding(rows.tokens, rows.positions, segments))
        for number, weights in enumerate(zip(*map(jnp.unstack, stacks), strict=True), 1):
            kept = keep if number == self.config.num_layers else None
            x = jax.tree.unflatten(structure, weights)(x, self._mix(sees[:, :kept]), keep=kept, mode=mode.at(number))
        return self.norm(x) if self.config.norm_first else x

    def _block(self, layer: int | Int[Array, ""]) -> Block:
        return jax.tree.map(lambda stacked: stacked[layer], self.blocks)

    def _mix(self, visible: Bool[Array, "B #T T"]) -> Mix:
        bias = self.relative_bias.square(visible.shape[-1]) if self.config.positions == "relative" else None
        return functools.partial(attend, visible=visible, bias=bias)
