"""The settings that tell one transformer family from another."""

import dataclasses
from typing import Any, Literal, Self

from mbr_jax.errors import MbrError
from mbr_jax.recipes import Architecture

LATER_FIELDS = (
    *("decoder_vocab_size", "decoder_hidden_size", "num_decoder_heads", "position_offset", "sinusoid_endpoint"),
    *("scale_embedding", "embedding_norm", "share_positions", "output_bias"),
)
"""Saved models and runs may lack these, and are compared with `settings`. A new field belongs here too."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The defaults are those of Vaswani et al. (2017), with the norm before each sublayer."""

    vocab_size: int
    width: int
    hidden_size: int
    num_heads: int
    head_size: int
    num_layers: int
    num_decoder_layers: int = 0
    decoder_vocab_size: int | None = None
    decoder_hidden_size: int | None = None
    num_decoder_heads: int | None = None
    """These three are by default the encoder's."""

    activation: Literal["relu", "gelu_erf", "gelu_tanh", "swish"] = "relu"
    gated: bool = False
    use_bias: bool = True
    scale_queries: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = True
    """False puts the norm after each residual sum and after the embeddings, as BERT does."""
    norm_epsilon: float = 1e-6

    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    max_positions: int = 512
    position_offset: int = 0
    """The number of the first position; fairseq counts from 2. A learned table has that many more rows."""
    sinusoid_endpoint: bool = False
    """Whether the lowest frequency is 1/10,000 itself, as in fairseq, or one step short of it, as in the paper."""
    relative_buckets: int = 32
    relative_max_distance: int = 128

    embedding_size: int | None = None
    """If set, embeddings have this size and are then projected to `width`, as in RemBERT."""
    num_segments: int = 0
    scale_embedding: bool | None = None
    """Whether tokens are multiplied by the root of their size. By default, if the positions are sinusoidal."""
    embedding_norm: bool | None = None
    """Whether a norm follows the embeddings. By default, unless `norm_first`."""
    share_embeddings: bool = False
    """Whether the decoder reads its tokens from the encoder's table."""
    share_positions: bool = True
    """False leaves the decoder its own learned positions and embedding norm when it shares tokens, as in BART."""
    tie_output: bool = False
    """Whether the decoder's table also serves as its output layer."""
    output_bias: bool = False
    logit_scale: float = 1.0

    dtype: str = "float32"
    """Of the weights and activations. Norm statistics, softmaxes, logits and heads are float32."""

    @classmethod
    def of(cls, architecture: Architecture, vocab_size: int, dtype: str = "float32") -> Self:
        if architecture.vocab_size not in (None, vocab_size):
            raise MbrError(
                f"the vocabulary has {vocab_size:,} pieces, but network.vocab_size is {architecture.vocab_size:,}; "
                f"prepare the data with that --vocab-size, or pass --gin.network.vocab_size={vocab_size}."
            )
        shape: dict[str, Any] = dataclasses.asdict(architecture) | {"vocab_size": vocab_size}
        tied, head_size = shape.pop("tie_embeddings"), architecture.width // architecture.num_heads
        return cls(**shape, head_size=head_size, share_embeddings=tied, tie_output=tied, dtype=dtype)

    @property
    def settings(self) -> dict[str, Any]:
        """All but the precision, which is chosen when a network is loaded, and later fields that are not in use."""
        unused = {name for name in LATER_FIELDS if getattr(self, name) == getattr(TransformerConfig, name)}
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in {"dtype", *unused}}

    @property
    def decoder(self) -> Self:
        """With the decoder's sizes in the place of the encoder's."""
        heads = self.num_decoder_heads or self.num_heads
        return dataclasses.replace(
            self,
            vocab_size=self.decoder_vocab_size or self.vocab_size,
            hidden_size=self.decoder_hidden_size or self.hidden_size,
            num_heads=heads,
            head_size=self.num_heads * self.head_size // heads,
        )

    @property
    def flops_per_token(self) -> int:
        """In the encoder's dense layers."""
        inner = 4 * self.num_heads * self.head_size + (2 + self.gated) * self.hidden_size
        return 2 * self.num_layers * self.width * inner
