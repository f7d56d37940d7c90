"""Sequence classifiers: BERT and RoBERTa read the first token, and BART the last of its decoder."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.attention import attend
from mbr_jax.nn.block import Block
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.embedding import Embedding
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Dense
from mbr_jax.nn.picked import run_picked
from mbr_jax.nn.rows import Rows


class Classifier(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, num_classes: int):
        self.config = config
        self.encoder = Encoder(config, rngs)
        self.pooler = Dense(config.width, config.width, dtype="float32", rngs=rngs)
        self.output = Dense(config.width, num_classes, dtype="float32", rngs=rngs)

    def __call__(
        self, tokens: Int[Array, "B T"], lengths: Int[Array, " B"], segments: Int[Array, "B T"]
    ) -> Float[Array, "B C"]:
        return self.output(jnp.tanh(self.pooler(self._summary(tokens, lengths, segments)[:, 0])))

    def _summary(self, tokens: Array, lengths: Array, segments: Array) -> Float[Array, "B 1 D"]:
        return self.encoder(tokens, lengths, segments, keep=1)


class BartClassifier(Classifier):
    """The decoder's layers are stacked, like the encoder's, so depth adds no compilation time."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, num_classes: int, start_id: int):
        super().__init__(config, rngs, num_classes=num_classes)
        self.start_id = start_id
        self.embedding = Embedding(config.decoder, rngs, has_tokens=False)
        keys = jax.random.split(rngs.params(), config.num_decoder_layers)
        self.blocks = jax.vmap(lambda key: Block(config.decoder, nnx.Rngs(key), reads_source=True))(keys)

    def _summary(self, tokens: Array, lengths: Array, segments: Array) -> Float[Array, "B 1 D"]:
        encoded, inputs = self.encoder(tokens, lengths), Rows.padded(tokens, lengths).shifted(self.start_id)
        real = (inputs.sentences > 0)[:, None]
        mix = functools.partial(attend, visible=jnp.tri(tokens.shape[1], dtype=bool)[None])
        mix_source = functools.partial(attend, visible=real)

        def block(layer: int | Int[Array, ""]) -> Block:
            return jax.tree.map(lambda stacked: stacked[layer], self.blocks)

        last = self.config.num_decoder_layers - 1
        x = self.embedding.place(self.encoder.embedding.look_up(inputs.tokens), inputs.positions)
        x = jax.lax.fori_loop(0, last, lambda layer, x: block(layer)(x, mix, mix_source, encoded), x)
        return run_picked(block(last), x, lengths[:, None] - 1, real, mix_source, encoded)
