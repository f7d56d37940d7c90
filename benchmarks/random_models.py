"""Networks of any size with random weights in bfloat16, for texts whose words are token ids."""

from collections.abc import Sequence

import jax
from flax import nnx

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.bert import Bert
from mbr_jax.checkpoints.bleurt import BleurtCheckpoint, Marks
from mbr_jax.checkpoints.bleurt_settings import Settings
from mbr_jax.checkpoints.comet import CometCheckpoint
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.comet import CometConfig, CometNetwork
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.regressor import Regressor
from mbr_jax.recipes import Architecture
from mbr_jax.utilities.bertscore import BertScore
from mbr_jax.utilities.bleurt import Bleurt
from mbr_jax.utilities.comet import Comet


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
    settings = Settings(network={}, tokenizer=Numerals(), tokenizer_options={}, tokenizer_files={}, max_length=512)
    return Bleurt(BleurtCheckpoint(network=network, settings=settings, marks=Marks((1,), (2,), (2,))), "random")


def _bert(width: int, num_layers: int) -> Bert:
    shape = {"width": width, "hidden_size": 4 * width, "num_heads": width // 64, "num_layers": num_layers}
    config = TransformerConfig(
        vocab_size=30_000,
        head_size=64,
        activation="gelu_erf",
        norm_first=False,
        positions="learned",
        dtype="bfloat16",
        **shape,
    )
    return Bert(kind="bert", config=config, tokenizer=Numerals(), first_id=1, last_id=2, padding_id=None)


def bertscore() -> BertScore:
    bert = _bert(768, 9)
    return BertScore(bert, Encoder(bert.config, _rngs()), "random")


def comet() -> Comet:
    bert, head = _bert(1024, 24), {"head_sizes": (3072, 1024), "activation": "tanh", "final_activation": None}
    config = CometConfig(encoder=bert.config, padding_id=None, standardise=False, average=True, **head)
    network = CometNetwork(config, _rngs(), pairwise=True, reads_source=True)
    return Comet(CometCheckpoint(kind="comet", network=network, bert=bert), "random")


def translator_of(shape: dict[str, int]) -> TranslationModel:
    network = EncoderDecoder(TransformerConfig.of(Architecture(**shape), shape["vocab_size"], "bfloat16"), _rngs())
    checkpoint = TranslationCheckpoint(network=network, tokenizer=Numerals(), start_id=0, end_id=1, prefixes={})
    return TranslationModel(checkpoint, "random")
