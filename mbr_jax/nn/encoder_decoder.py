"""The translation network: the transformer of Vaswani et al. (2017), and T5, BART and their kin."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.attention import MASKED, attend
from mbr_jax.nn.block import Block
from mbr_jax.nn.cache import Cache, LayerCache
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.embedding import Embedding
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Bias, Dense
from mbr_jax.nn.mode import INFERENCE, Mode
from mbr_jax.nn.norm import Norm
from mbr_jax.nn.positions import RelativeBias
from mbr_jax.nn.rows import Rows


class Step(NamedTuple):
    """`B` prefixes, which attend to themselves in `N` bands of `W`, and to their sources in `G` groups."""

    tokens: Int[Array, " B"]
    """The last token of each prefix."""
    positions: Int[Array, " B"]
    fresh_slots: Int[Array, " B"]
    """Where that token's key and value go."""
    slots: Int[Array, "N W T S"]
    """The cache slots of all the tokens of each prefix, in spans of `S`."""
    source_bounds: Int[Array, "B 2"]
    """Where the consecutive slots of the prefix's source begin and end."""
    source_pages: Int[Array, "G U"]
    """The pages that hold the sources of a group, then -1."""


class EncoderDecoder(nnx.Module):
    """The decoder's layers are a list: a scan would copy each layer's weights at every token."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.config = config
        self.encoder = Encoder(config, rngs)
        config = config.decoder
        if not (config.share_embeddings and config.share_positions):
            self.embedding = Embedding(config, rngs, has_tokens=not config.share_embeddings)
        if config.positions == "relative":
            self.relative_bias = RelativeBias(config, rngs, bidirectional=False)
        self.blocks = nnx.List(Block(config, rngs, reads_source=True) for _ in range(config.num_decoder_layers))
        if config.norm_first:
            self.norm = Norm(config, config.width)
        if not config.tie_output:
            self.output = Dense(
                config.width, config.vocab_size, dtype=config.dtype, result="float32", bias=False, rngs=rngs
            )
        if config.output_bias:
            self.output_bias = Bias(config.vocab_size)

    def __call__(self, sources: Rows, inputs: Rows, mode: Mode = INFERENCE) -> Float[Array, "B T V"]:
        """The logits of the token after each of `inputs`, all at once."""
        encoded = self.encoder.packed(sources, mode.at(0))
        length, mode = inputs.tokens.shape[1], mode.at(1)
        bias = self.relative_bias.square(length) if self.config.positions == "relative" else None
        mix = functools.partial(attend, visible=inputs.sees(inputs) & jnp.tri(length, dtype=bool), bias=bias)
        mix_source = functools.partial(attend, visible=inputs.sees(sources))
        x = mode.at(0).drop(self._embed(inputs.tokens, inputs.positions))
        for number, block in enumerate(self.blocks, 1):
            x = block(x, mix, mix_source, encoded, mode=mode.at(number))
        return self.logits(x)

    def new_cache(self, num_slots: int) -> Cache:
        config = self.config.decoder
        return [LayerCache.empty(num_slots, config.num_heads, config.head_size, config.dtype) for _ in self.blocks]

    def read_sources(
        self, cache: Cache, sources: Int[Array, "B U"], lengths: Int[Array, " B"], slots: Int[Array, "B U"]
    ) -> Cache:
        """Encodes the sources and stores what each layer will attend to, once for all their samples."""
        encoded = self.encoder(sources, lengths)
        return [
            layer.write(slots, *block.source_attention.keys_values(encoded))
            for block, layer in zip(self.blocks, cache, strict=True)
        ]

    def begin_step(self, step: Step) -> tuple[Float[Array, "B 1 D"], Float[Array, "N W T S #A"]]:
        """The input and the attention bias for `step_block`, which is to run on each block before `logits`."""
        bands, rows, spans, span = step.slots.shape
        offsets = jnp.arange(spans * span).reshape(spans, span) - step.positions.reshape(bands, rows, 1, 1)
        bias = self.relative_bias(offsets) if self.config.positions == "relative" else jnp.float32(0)
        x = self._embed(step.tokens[:, None], step.positions[:, None])
        return x, jnp.where(offsets[..., None] <= 0, bias, MASKED)

    def logits(self, x: Float[Array, "... D"]) -> Float[Array, "... V"]:
        x = (self.norm(x) if self.config.norm_first else x) * self.config.logit_scale
        logits = self._tokens.logits(x) if self.config.tie_output else self.output(x)
        return self.output_bias(logits) if self.config.output_bias else logits

    def _embed(self, tokens: Int[Array, "B T"], positions: Int[Array, "#B #T"]) -> Float[Array, "B T D"]:
        placer = self._tokens if self.config.share_positions else self.embedding
        return placer.place(self._tokens.look_up(tokens), positions)

    @property
    def _tokens(self) -> Embedding:
        return self.encoder.embedding if self.config.share_embeddings else self.embedding


def step_block(
    block: Block, cache: LayerCache, x: Float[Array, "B 1 D"], step: Step, bias: Float[Array, "N W T S #A"]
) -> tuple[LayerCache, Float[Array, "B 1 D"]]:
    """One decoder layer on the last token of each prefix."""

    def mix(queries: Array, keys: Array, values: Array) -> Array:
        nonlocal cache
        cache = cache.write(step.fresh_slots, keys[:, 0], values[:, 0])
        bands = step.slots.shape[:2]
        lengths = step.positions.reshape(bands).max(axis=1) + 1
        arguments = queries.reshape(*bands, *queries.shape[2:]), step.slots, bias, lengths
        return jax.lax.map(lambda band: cache.attend_own(*band), arguments)

    def mix_source(queries: Array) -> Array:
        groups = len(step.source_pages)
        grouped = queries.reshape(groups, -1, *queries.shape[2:])
        return cache.attend_pages(grouped, step.source_pages, step.source_bounds.reshape(groups, -1, 2))

    x = block(x, mix, mix_source)
    return cache, x
