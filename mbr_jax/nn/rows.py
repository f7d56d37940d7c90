"""Rows of tokens that may each hold several sentences."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class Rows(NamedTuple):
    tokens: Int[Array, "B T"]
    positions: Int[Array, "#B T"]
    """Within the token's sentence."""
    sentences: Int[Array, "B T"]
    """The number of the token's sentence within its row, from 1. Padding has 0."""

    @classmethod
    def padded(cls, tokens: Int[Array, "B T"], lengths: Int[Array, " B"]) -> Self:
        """One sentence a row."""
        positions = jnp.arange(tokens.shape[1])[None]
        return cls(tokens, positions, (positions < lengths[:, None]).astype(jnp.int32))

    def sees(self, keys: "Rows") -> Bool[Array, "B T U"]:
        return self.sentences[:, :, None] == keys.sentences[:, None]

    def shifted(self, start_id: Int[Array, ""] | int) -> Self:
        """The decoder's input for these targets."""
        return self._replace(tokens=jnp.where(self.positions == 0, start_id, jnp.roll(self.tokens, 1, axis=1)))
