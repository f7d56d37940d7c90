"""A last layer that computes only the tokens that a head will read. Axes: `K` picked tokens of a row."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.nn.attention import Mix, attend
from mbr_jax.nn.block import Block


def run_picked(
    block: Block,
    x: Float[Array, "B T D"],
    places: Int[Array, "B K"],
    visible: Bool[Array, "B K T"],
    mix_source: Mix | None = None,
    source: Float[Array, "B U D"] | None = None,
) -> Float[Array, "B K D"]:
    """A block can keep only leading tokens, so copies of the picked ones go in front, where no query sees them."""
    count = places.shape[1]
    x = jnp.concatenate([jnp.take_along_axis(x, places[..., None], axis=1), x], axis=1)
    mix = functools.partial(attend, visible=jnp.pad(visible, ((0, 0), (0, 0), (count, 0))))
    return block(x, mix, mix_source, source, keep=count)
