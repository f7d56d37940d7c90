"""One transformer layer, for encoders and decoders alike."""

from collections.abc import Callable

from flax import nnx
from jaxtyping import Array, Float

from mbr_jax.nn.attention import Attention, Mix
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.layers import FeedForward
from mbr_jax.nn.mode import INFERENCE, Mode
from mbr_jax.nn.norm import Norm


class Block(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, *, reads_source: bool = False):
        self.norm_first = config.norm_first
        self.attention = Attention(config, rngs)
        self.attention_norm = Norm(config, config.width)
        if reads_source:
            self.source_attention = Attention(config, rngs)
            self.source_norm = Norm(config, config.width)
        self.feed_forward = FeedForward(config, rngs)
        self.feed_forward_norm = Norm(config, config.width)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        mix: Mix,
        mix_source: Mix | None = None,
        source: Float[Array, "B U D"] | None = None,
        *,
        keep: int | None = None,
        mode: Mode = INFERENCE,
    ) -> Float[Array, "B T D"]:
        """`keep` computes outputs for that many leading tokens only; all tokens still serve as keys."""

        def residual(place: int, x: Array, normalise: Callable[..., Array], layer: Callable[[Array], Array]) -> Array:
            update = mode.at(place).drop(layer(normalise(x) if self.norm_first else x))
            x = x[:, : update.shape[1]] + update
            return x if self.norm_first else normalise(x)

        def run(x: Array) -> Array:
            x = residual(0, x, self.attention_norm, lambda h: self.attention(h[:, :keep], h, mix))
            if mix_source is not None:
                x = residual(1, x, self.source_norm, lambda h: self.source_attention(h, source, mix_source))
            return residual(2, x, self.feed_forward_norm, self.feed_forward)

        return mode.layer(run)(x)
