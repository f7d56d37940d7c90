"""What sets a pass of training apart from one of inference: dropout, rematerialisation and sharding."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from jaxtyping import Array, Float, UInt32


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mode:
    keys: UInt32[Array, " B"] | None = None
    """A row's dropout depends on its key alone, however a batch is cut over devices and passes."""
    dropout: float = 0.0
    remat: bool = False
    """Whether a layer's activations are computed again for the gradient, instead of being kept."""
    rows: Sharding | None = None
    """Holds activations to their devices, so that it is sharded weights that travel."""
    place: tuple[int, ...] = ()
    """The path to a part of the network. Each part drops other units."""

    def at(self, part: int) -> Self:
        return dataclasses.replace(self, place=(*self.place, part))

    def drop(self, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
        if self.rows is not None:
            x = jax.lax.with_sharding_constraint(x, self.rows)
        if self.keys is None or not self.dropout:
            return x
        first = np.uint32(zlib.crc32(repr(self.place).encode()))
        units = first + jnp.arange(x[0].size, dtype=jnp.uint32).reshape(x.shape[1:])
        kept = _scramble(self.keys[:, None, None] + units) >= np.uint32(self.dropout * 2**32)
        return jnp.where(kept, x / (1 - self.dropout), 0)

    def layer(self, run: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return jax.checkpoint(run) if self.remat else run


INFERENCE = Mode()


def _scramble(x: UInt32[Array, "*S"]) -> UInt32[Array, "*S"]:
    """The last stage of MurmurHash3. It fuses with its neighbours, at a tenth of the operations of JAX's generator."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
