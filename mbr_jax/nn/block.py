"""One transformer layer, for encoders and decoders alike."""

from collections.abc import Callable

from flax import nnx
from jaxtyping import Array, Float

from mbr_jax.nn.attention import Attention, Mix
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.layers import FeedForward, norm


class Block(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, reads_source: bool = False):
        self.norm_first = config.norm_first
        self.attention = Attention(config, rngs)
        self.attention_norm = norm(config, config.width, rngs)
        if reads_source:
            self.source_attention = Attention(config, rngs)
            self.source_norm = norm(config, config.width, rngs)
        self.feed_forward = FeedForward(config, rngs)
        self.feed_forward_norm = norm(config, config.width, rngs)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        mix: Mix,
        mix_source: Mix | None = None,
        source: Float[Array, "B U D"] | None = None,
        *,
        keep: int | None = None,
    ) -> Float[Array, "B T D"]:
        """`keep` computes outputs for that many leading tokens only; all tokens still serve as keys."""
        x = self._residual(self.attention_norm, x, lambda h: self.attention(h[:, :keep], h, mix))
        if mix_source is not None:
            x = self._residual(self.source_norm, x, lambda h: self.source_attention(h, source, mix_source))
        return self._residual(self.feed_forward_norm, x, self.feed_forward)

    def _residual(
        self, normalise: Callable[[Array], Array], x: Float[Array, "B T D"], layer: Callable[[Array], Array]
    ) -> Float[Array, "B T D"]:
        update = layer(normalise(x) if self.norm_first else x)
        x = x[:, : update.shape[1]] + update
        return x if self.norm_first else normalise(x)
