"""COMET's networks (Rei et al., 2020 and 2022)."""

import dataclasses
import functools
import itertools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.layers import Dense
from mbr_jax.nn.rows import Rows

HEAD_ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": nnx.sigmoid, "relu": nnx.relu}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CometConfig:
    encoder: TransformerConfig
    padding_id: int | None
    standardise: bool
    """Whether a layer's output is brought to mean 0 and variance 1 over the whole sentence."""
    average: bool
    """Whether a sentence is the mean of its tokens, or else its first."""
    head_sizes: tuple[int, ...]
    activation: str
    final_activation: str | None


class LayerMix(nnx.Module):
    """A vector for each token: a learned mix of all layers."""

    def __init__(self, config: CometConfig, rngs: nnx.Rngs):
        self.config = config
        self.encoder = Encoder(config.encoder, rngs, padding_id=config.padding_id)
        self.mix = Dense(config.encoder.num_layers + 1, 1, dtype="float32", bias=False, rngs=rngs)

    def __call__(self, rows: Rows) -> Float[Array, "B T D"]:
        def sentence_mean(x: Float[Array, "B T D"]) -> Float[Array, "B T 1"]:
            sees = rows.sees(rows)
            return (sees * x.mean(axis=-1)[:, None]).sum(axis=-1, keepdims=True) / sees.sum(axis=-1, keepdims=True)

        def term(layer: Int[Array, ""] | int, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
            x = x.astype(jnp.float32)
            if self.config.standardise:
                x -= sentence_mean(x)
                x /= jnp.sqrt(sentence_mean(x * x) + 1e-12)
            return x * self.mix.kernel[layer, 0]

        return self.encoder.layers(rows, term)


class Estimator(nnx.Module):
    """The feed-forward head, with its first layer cut up by what each part reads."""

    def __init__(self, config: CometConfig, rngs: nnx.Rngs, *, pairwise: bool, reads_source: bool):
        layer = functools.partial(Dense, dtype="float32", rngs=rngs)
        width, sizes = config.encoder.width, (*config.head_sizes, 1)
        self.config = config
        self.hypothesis = layer(width, sizes[0])
        self.reference = layer(width, sizes[0], bias=False) if pairwise else None
        self.with_reference = layer(2 * width, sizes[0], bias=False) if pairwise else None
        self.with_source = layer(2 * width, sizes[0], bias=False) if reads_source else None
        self.layers = nnx.List(itertools.starmap(layer, itertools.pairwise(sizes)))

    def __call__(self, joined: Float[Array, "B D"]) -> Float[Array, " B"]:
        return self._finish(self.hypothesis(joined))

    def compare(
        self, hyps: Float[Array, "H D"], refs: Float[Array, "R D"], source: Float[Array, "1 D"] | None
    ) -> tuple[Float[Array, "H R"], Float[Array, "H R"]]:
        """Each pair's score, and its score with the roles exchanged.

        Only a third of the first layer reads a pair, and that third is the same in both directions.
        """
        assert self.with_reference is not None
        shared = self.with_reference(_interaction(hyps[:, None], refs[None]))

        def scores(hyp: Float[Array, "#H #R D"], ref: Float[Array, "#H #R D"]) -> Float[Array, "H R"]:
            assert self.reference is not None
            own = self.hypothesis(hyp)
            if self.with_source is not None and source is not None:
                own += self.with_source(_interaction(hyp, source))
            return self._finish(shared + own + self.reference(ref))

        return scores(hyps[:, None], refs[None]), scores(refs[None], hyps[:, None])

    def _finish(self, x: Float[Array, "*S F"]) -> Float[Array, "*S"]:
        for layer in self.layers:
            x = layer(HEAD_ACTIVATIONS[self.config.activation](x))
        final = self.config.final_activation
        return x[..., 0] if final is None else HEAD_ACTIVATIONS[final](x[..., 0])


class CometNetwork(nnx.Module):
    def __init__(self, config: CometConfig, rngs: nnx.Rngs, *, pairwise: bool, reads_source: bool):
        self.tokens = LayerMix(config, rngs)
        self.head = Estimator(config, rngs, pairwise=pairwise, reads_source=reads_source)


def _interaction(x: Float[Array, "... D"], y: Float[Array, "... D"]) -> Float[Array, "... 2*D"]:
    return jnp.concatenate([x * y, jnp.abs(x - y)], axis=-1)
