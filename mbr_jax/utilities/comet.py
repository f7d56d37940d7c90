"""COMET and COMET-QE (Rei et al., 2020), which encode each text alone, and CometKiwi (Rei et al., 2022)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.comet import CometCheckpoint
from mbr_jax.devices import Placed
from mbr_jax.nn.comet import CometNetwork, Estimator, LayerMix
from mbr_jax.nn.rows import Rows
from mbr_jax.options import signature_of
from mbr_jax.utilities.neural import (
    BiEncoder,
    CrossEncoder,
    Encoding,
    NeuralUtility,
    Pairs,
    Side,
    Template,
    Tokens,
    TokenTable,
    length_limit,
)


class _AnyComet(NeuralUtility):
    needs_source = True

    def __init__(self, checkpoint: CometCheckpoint, origin: str, max_length: int):
        self.name, self.origin, self.bert = checkpoint.kind, origin, checkpoint.bert
        self.needs_reference = checkpoint.kind == "comet"
        self.first_id, self.last_id = self.bert.first_id, self.bert.last_id
        self.max_length = max_length

    @property
    def signature(self) -> str:
        fields = {"utility": self.name, "checkpoint": self.origin, "max_pair_length": self.max_length}
        return signature_of(fields | {"precision": self.bert.config.dtype})

    def prepare(self, texts: Sequence[str]) -> list[Tokens]:
        return [tuple(tokens[: self.bert.max_length]) for tokens in self.bert.tokenizer.encode(texts)]


class Comet(_AnyComet, BiEncoder):
    """COMET-QE has the same head, with the source in the place of the reference."""

    side_size = 32
    vectors_per_text = 1

    def __init__(self, checkpoint: CometCheckpoint, origin: str, max_length: int | None = None):
        most = checkpoint.bert.max_length
        super().__init__(checkpoint, origin, length_limit(max_length, most - 2, most))
        self.network, self.head = Placed(checkpoint.network.tokens), Placed(checkpoint.network.head)
        self.average = checkpoint.network.head.config.average

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], LayerMix], *inputs: Array) -> Float[Array, "B T D"]:
        return network()(Rows(*inputs))

    def keep(self, tokens: Int[np.ndarray, " T"], output: Float[np.ndarray, "T D"]) -> Encoding:
        if not self.average:
            return (output[:1].copy(),)
        # COMET leaves a padding token in the text out of the sum, but not out of the count.
        return (output[tokens != self.bert.padding_id].sum(axis=0, keepdims=True) / np.float32(len(tokens)),)

    def compare(
        self, hyps: Side, refs: Side, source: Encoding | None, device: Any, *, mirrored: bool
    ) -> Float[Array, "directions H R"]:
        assert source is not None
        return _estimate(self.head.on(device), hyps.features[0], refs.features[0], source[0], mirrored)


@functools.partial(jax.jit, static_argnames="mirrored")
def _estimate(
    head: Callable[[], Estimator],
    hyps: Float[Array, "H D"],
    refs: Float[Array, "R D"],
    source: Float[Array, "1 D"],
    mirrored: bool,
) -> Float[Array, "directions H R"]:
    return jnp.stack(head().compare(hyps, refs, source)[: 1 + mirrored])


class CometKiwi(_AnyComet, CrossEncoder):
    def __init__(self, checkpoint: CometCheckpoint, origin: str, max_length: int | None = None):
        most = checkpoint.bert.max_length
        super().__init__(checkpoint, origin, length_limit(max_length, most, most))
        self.network = Placed(checkpoint.network)
        self.flops_per_token = self.bert.config.flops_per_token

    def prepare(self, texts: Sequence[str]) -> list[Tokens]:
        """COMET takes a padding token out of a text before it joins two."""
        return [tuple(token for token in tokens if token != self.bert.padding_id) for tokens in super().prepare(texts)]

    def template(self, table: TokenTable, pairs: Pairs, *, whole: bool = False) -> Template:
        """Each text is cut as if it stood alone, and then the two together, even if that loses the source."""
        limit = None if whole else self.max_length - 4
        between = (self.last_id,) * (1 if self.bert.kind == "bert" else 2)
        hypothesis, source = table.span(pairs.hyps, limit), table.span(pairs.sources, limit)
        return (self.first_id,), hypothesis, between, source, (self.last_id,)

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], CometNetwork], *inputs: Array) -> Float[Array, " P"]:
        comet = network()
        return comet.head(comet.tokens(Rows.padded(*inputs))[:, 0])
