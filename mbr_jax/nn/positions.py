"""Ways of telling a transformer where its tokens stand."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig


def sinusoids(positions: Int[Array, "*S"], size: int, *, endpoint: bool = False) -> Float[Array, "*S D"]:
    angles = positions[..., None] * np.float32(10_000.0 ** -(np.arange(0, size, 2) / (size - 2 * endpoint)))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class RelativeBias(nnx.Module):
    """T5's learned attention bias per head and bucket of distances (Raffel et al., 2020)."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, bidirectional: bool):
        self.bidirectional = bidirectional
        self.max_distance = config.relative_max_distance
        self.table = nnx.Embed(config.relative_buckets, config.num_heads, rngs=rngs)

    def __call__(self, offsets: Int[Array, "*S"]) -> Float[Array, "*S A"]:
        """`offsets` are key positions minus query positions."""
        limit = self.max_distance
        return self.table(jnp.asarray(self._buckets())[jnp.clip(offsets, -limit, limit) + limit])

    def square(self, length: int) -> Float[Array, "A T T"]:
        positions = jnp.arange(length)
        return self(positions - positions[:, None]).transpose(2, 0, 1)

    def _buckets(self) -> Int[np.ndarray, " O"]:
        """A table made on the host, so that no device's logarithm can move a boundary."""
        offsets = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.table.num_embeddings // (2 if self.bidirectional else 1)
        distance = np.abs(offsets) if self.bidirectional else np.maximum(-offsets, 0)
        exact = count // 2
        growth = np.log(np.maximum(distance, exact) / exact) / np.log(self.max_distance / exact)
        far = np.minimum(exact + (growth * (count - exact) + 1e-9).astype(int), count - 1)
        ahead = count * (offsets > 0) * self.bidirectional
        return (np.where(distance < exact, distance, far) + ahead).astype(np.int32)
