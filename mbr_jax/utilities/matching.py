"""Utilities that match each token with its nearest in the other text. Axes: `M`, `N` tokens of all texts of a side."""

import abc
import functools
import hashlib
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.bert import Bert
from mbr_jax.devices import Placed
from mbr_jax.errors import MbrError
from mbr_jax.nn.encoder import Encoder
from mbr_jax.nn.rows import Rows
from mbr_jax.options import signature_of
from mbr_jax.utilities.neural import BiEncoder, Encoding, Side, Tokens, length_limit

TOKENS_PER_TEXT = 8


class Matching(BiEncoder):
    """An F-score of precision and recall, in which a larger `alpha` favours recall."""

    side_size = 1024
    vectors_per_text = TOKENS_PER_TEXT
    default_alpha: float

    def __init__(
        self,
        bert: Bert,
        encoder: Encoder,
        origin: str,
        *,
        alpha: float | None = None,
        ngram: int | None = None,
        idf: Iterable[str] | None = None,
        max_length: int | None = None,
    ):
        self.bert, self.config, self.origin = bert, encoder.config, origin
        self.network = Placed(encoder)
        self.first_id, self.last_id = bert.first_id, bert.last_id
        self.max_length = length_limit(max_length, bert.max_length, bert.max_length)
        self.alpha, self.ngram = self.default_alpha if alpha is None else float(alpha), ngram or 1
        self.weights, self.idf = np.ones(self.config.vocab_size, np.float32), "none"
        if idf is not None:
            self._count(iter(idf))

    @staticmethod
    @abc.abstractmethod
    def default_model(language: str) -> str: ...

    @classmethod
    def default_layer(cls, bert: Bert) -> int:
        return max(bert.config.num_layers * 3 // 4, 1)

    @abc.abstractmethod
    def weights_from(self, frequencies: Int[np.ndarray, " V"], total: int) -> Float[np.ndarray, " V"]:
        """Each token's weight, if it stands in that many of the `total` texts."""

    def _count(self, corpus: Iterable[str]) -> None:
        frequencies, total = np.zeros(len(self.weights), "<i8"), 0
        while texts := list(itertools.islice(corpus, 4096)):
            seen = [token for tokens in self.prepare(texts) for token in set(tokens[: self.max_length - 2])]
            frequencies += np.bincount(np.array(seen, int), minlength=len(frequencies))
            total += len(texts)
        if not frequencies.any():
            raise MbrError("the idf corpus has no words.")
        self.weights = self.weights_from(frequencies, total).astype(np.float32)
        self.idf = f"{total}-{hashlib.sha256(frequencies.tobytes()).hexdigest()[:8]}"

    @property
    def signature(self) -> str:
        fields = {"utility": self.name, "checkpoint": self.origin, "layer": self.config.num_layers, "alpha": self.alpha}
        fields |= {"ngram": self.ngram, "idf": self.idf, "max_pair_length": self.max_length}
        return signature_of(fields | {"precision": self.config.dtype})

    def prepare(self, texts: Sequence[str]) -> list[Tokens]:
        """As bert-score does through transformers' Python tokenizers."""
        texts = [text.strip() for text in texts]
        if self.bert.kind == "roberta":
            texts = [text and f" {text}" for text in texts]
        elif self.bert.kind == "bert":
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        return [tuple(tokens[: self.max_length]) for tokens in self.bert.tokenizer.encode(texts)]

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], Encoder], *inputs: Array) -> Float[Array, "B T D"]:
        vectors = network().layers(Rows(*inputs)).astype(jnp.float32)
        return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)

    def compare(
        self, hyps: Side, refs: Side, source: Encoding | None, device: Any, *, mirrored: bool
    ) -> Float[Array, "2 H R"]:
        return _f_scores(hyps, refs, self.alpha, self.ngram)


@functools.partial(jax.jit, static_argnames="ngram")
def _f_scores(hyps: Side, refs: Side, alpha: float, ngram: int) -> Float[Array, "2 H R"]:
    """One product of unit vectors serves precision and recall, in both directions."""
    cosines = jnp.matmul(hyps.features[0], refs.features[0].T, precision="highest")
    precision, recall = _covered(cosines.T, hyps, refs, ngram), _covered(cosines, refs, hyps, ngram).T
    alphas = jnp.array([alpha, 1 - alpha])[:, None, None]
    product = precision * recall
    scores = jnp.where(product == 0, 0, product / (alphas * precision + (1 - alphas) * recall))
    # Rounding must not decide between texts that each match themselves perfectly.
    return jnp.where(scores > 1 - 2e-6, 1, scores)


def _covered(cosines: Float[Array, "N M"], own: Side, other: Side, ngram: int) -> Float[Array, "H R"]:
    """For each own and each other text, the weighted mean of how well the own n-grams are matched there."""
    weights = own.features[1]

    def best(values: Float[Array, "N M"]) -> Float[Array, "M R"]:
        count = len(other.owners) // TOKENS_PER_TEXT
        return jnp.maximum(jax.ops.segment_max(values, other.owners, count, indices_are_sorted=True), 0).T

    def total(values: Float[Array, "M #R"]) -> Float[Array, "H #R"]:
        return jax.ops.segment_sum(values, own.owners, len(own.owners) // TOKENS_PER_TEXT, indices_are_sorted=True)

    if ngram == 1:
        matched, possible = total(best(cosines) * weights[:, None]), total(weights[:, None])
    else:
        (own_length, own_left), (other_length, other_left) = _extents(own.owners), _extents(other.owners)
        order = jnp.minimum(ngram, jnp.minimum(other_length[:, None], own_length))
        fits = (other_left[:, None] >= order) & (own_left >= order)

        def diagonals(terms: Float[Array, "N M"]) -> Float[Array, "N M"]:
            return fits * sum((k < order) * jnp.roll(terms, (-k, -k), (0, 1)) for k in range(ngram))

        matched = total(best(diagonals(jnp.maximum(cosines, 0) * weights)))
        possible = total(best(diagonals(jnp.broadcast_to(weights, cosines.shape))))
    return jnp.where(possible == 0, 0, matched / possible)


def _extents(owners: Int[Array, " M"]) -> tuple[Int[Array, " M"], Int[Array, " M"]]:
    """The length of each token's text, and the tokens from this one to its end."""
    start, end = (jnp.searchsorted(owners, owners, side=side) for side in ("left", "right"))
    return end - start, end - jnp.arange(len(owners))
