"""The settings that tell one transformer family from another."""

import dataclasses
from typing import Any, Literal, Self

from mbr_jax.errors import MbrError
from mbr_jax.recipes import Architecture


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

    activation: Literal["relu", "gelu_erf", "gelu_tanh"] = "relu"
    gated: bool = False
    use_bias: bool = True
    scale_queries: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = True
    """False puts the norm after each residual sum and after the embeddings, as BERT does."""
    norm_epsilon: float = 1e-6

    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    max_positions: int = 512
    relative_buckets: int = 32
    relative_max_distance: int = 128

    embedding_size: int | None = None
    """If set, embeddings have this size and are then projected to `width`, as in RemBERT."""
    num_segments: int = 0
    share_embeddings: bool = False
    """Whether the decoder reads its tokens from the encoder's table."""
    tie_output: bool = False
    """Whether the decoder's table also serves as its output layer."""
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
        """All but the precision, which is chosen when a network is loaded."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "dtype"}

    @property
    def flops_per_token(self) -> int:
        """In the encoder's dense layers."""
        inner = 4 * self.num_heads * self.head_size + (2 + self.gated) * self.hidden_size
        return 2 * self.num_layers * self.width * inner
