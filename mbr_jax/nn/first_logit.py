"""MetricX's network (Juraska et al., 2024): an mT5 that is read off one logit of its first step."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.nn.attention import MASKED, Attention
from mbr_jax.nn.block import Block
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Dense, matmul_precision
from mbr_jax.nn.norm import Norm


class FirstLogit(nnx.Module):
    """The decoder's layers are stacked, like the encoder's. Its lone token needs no position."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.config = config
        self.encoder = Encoder(config, rngs)
        keys = jax.random.split(rngs.params(), config.num_decoder_layers)
        self.blocks = jax.vmap(lambda key: Block(config, nnx.Rngs(key), reads_source=True))(keys)
        self.norm = Norm(config, config.width)
        self.output = Dense(config.width, 1, dtype="float32", bias=False, rngs=rngs)

    def __call__(self, tokens: Int[Array, "B T"], lengths: Int[Array, " B"]) -> Float[Array, " B"]:
        encoded = self.encoder(tokens, lengths)
        visible = jnp.arange(tokens.shape[1]) < lengths[:, None]

        def layer(x: Float[Array, "B 1 D"], block: Block) -> tuple[Array, None]:
            mix_source = functools.partial(_attend_once, block.source_attention, encoded, visible)
            return block(x, lambda queries, keys, values: values, mix_source), None

        start = jnp.zeros_like(tokens[:, :1])
        x, _ = jax.lax.scan(layer, self.encoder.embedding(start, start), self.blocks)
        return self.output(self.norm(x))[:, 0, 0] * self.config.logit_scale


def _attend_once(
    attention: Attention, memory: Float[Array, "B U D"], visible: Bool[Array, "B U"], queries: Float[Array, "B 1 A K"]
) -> Float[Array, "B A K"]:
    """Takes the one query through the projections, not each token of the memory: a seventh of the network's work."""
    einsum = functools.partial(jnp.einsum, precision=matmul_precision(memory.dtype))
    keys, values = (layer.kernel[...].reshape(-1, *attention.heads) for layer in (attention.key, attention.value))
    probes = einsum("bak,dak->bad", queries[:, 0], keys)
    scores = einsum("bad,bud->bau", probes, memory, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, MASKED)).astype(memory.dtype)
    return einsum("bad,dak->bak", einsum("bau,bud->bad", weights, memory), values)
