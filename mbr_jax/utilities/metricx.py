"""MetricX-24 (Juraska et al., 2024): an error score from 0 to 25, with or without a reference."""

import copy
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import jax
from jaxtyping import Array, Float

from mbr_jax.checkpoints.metricx import MetricxCheckpoint
from mbr_jax.checkpoints.vocabulary import special_id
from mbr_jax.devices import Placed
from mbr_jax.nn.first_logit import FirstLogit
from mbr_jax.options import MAX_SAMPLE_LENGTH, signature_of
from mbr_jax.utilities.neural import CrossEncoder, Pairs, Template, Tokens, TokenTable, length_limit

MAX_LENGTH = 1535
"""The official 1,536, less the end token that the official code then removes."""
WORST = 25


class Metricx(CrossEncoder):
    """mT5's pieces never span a space, so the parts of an input are tokenized apart, each once."""

    name = "metricx"
    lower_is_better = True
    needs_source = True

    def __init__(self, checkpoint: MetricxCheckpoint, origin: str, max_length: int | None = None):
        self.origin, self.config, self.tokenizer = origin, checkpoint.network.config, checkpoint.tokenizer
        self.network = Placed(checkpoint.network)
        self.max_length = length_limit(max_length, MAX_LENGTH, MAX_SAMPLE_LENGTH)
        self.flops_per_token = self.config.flops_per_token
        self._byte_ids = {self.tokenizer.id_of(f"<0x{byte:02X}>") for byte in range(256)}
        self.labels = self.prepare(["source:", "candidate:", "reference:"])

    @property
    def signature(self) -> str:
        fields = {"utility": self.name, "checkpoint": self.origin, "max_pair_length": self.max_length}
        return signature_of(fields | {"precision": self.config.dtype})

    def without_reference(self) -> "Metricx":
        estimator = copy.copy(self)
        estimator.name, estimator.needs_reference = "metricx-qe", False
        return estimator

    def prepare(self, texts: Sequence[str]) -> list[Tokens]:
        return [tuple(itertools.islice(self._tokens(text), self.max_length)) for text in texts]

    def _tokens(self, text: str) -> Iterator[int]:
        """As the official code's tokenizer: a special token's name is that token, and what takes bytes is unknown."""
        for number, part in enumerate(re.split("(<pad>|</s>|<unk>)", text)):
            tokens = [special_id(self.tokenizer, part)] if number % 2 else self.tokenizer.encode([part.strip(" ")])[0]
            for are_bytes, run in itertools.groupby(tokens, self._byte_ids.__contains__):
                yield from [special_id(self.tokenizer, "<unk>")] if are_bytes else run

    def template(self, table: TokenTable, pairs: Pairs, *, whole: bool = False) -> Template:
        source, candidate, reference = self.labels
        estimate = source, table.span(pairs.sources), candidate, table.span(pairs.hyps)
        return (*estimate, reference, table.span(pairs.refs)) if self.needs_reference else estimate

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], FirstLogit], *inputs: Array) -> Float[Array, " P"]:
        return network()(*inputs).clip(0, WORST)
