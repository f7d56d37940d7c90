"""Networks of any size with random weights in bfloat16, for texts whose words are token ids."""

from collections.abc import Sequence

import jax
from flax import nnx

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.regressor import Regressor
from mbr_jax.recipes import Architecture
from mbr_jax.utilities.bleurt import Bleurt


class Numerals:
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[int(word) for word in text.split()] for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [" ".join(map(str, tokens)) for tokens in sequences]


def _rngs() -> nnx.Rngs:
    return nnx.Rngs(jax.random.key(0, impl="rbg"))


def bleurt_of(shape: dict[str, int]) -> Bleurt:
    config = TransformerConfig(
        **shape, activation="gelu_tanh", norm_first=False, positions="learned", num_segments=2, dtype="bfloat16"
    )
    network = Regressor(config, _rngs())
    return Bleurt(BleurtCheckpoint(network=network, tokenizer=Numerals(), cls_id=1, sep_id=2, max_length=512), "random")


def translator_of(shape: dict[str, int]) -> TranslationModel:
    network = EncoderDecoder(TransformerConfig.of(Architecture(**shape), shape["vocab_size"], "bfloat16"), _rngs())
    checkpoint = TranslationCheckpoint(network=network, tokenizer=Numerals(), start_id=0, end_id=1, prefixes={})
    return TranslationModel(checkpoint, "random")
