"""BLEURT (Sellam et al., 2020): a regression on `[CLS] reference [SEP] hypothesis [SEP]`."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.devices import Placed
from mbr_jax.nn.regressor import Regressor
from mbr_jax.options import signature_of
from mbr_jax.utilities.neural import CrossEncoder, Pairs, Template, Tokens, TokenTable, length_of


class Bleurt(CrossEncoder):
    name = "bleurt"

    def __init__(self, checkpoint: BleurtCheckpoint, origin: str):
        self.origin = origin
        self.config = checkpoint.network.encoder.config
        self.network = Placed(checkpoint.network)
        self.tokenizer = checkpoint.settings.tokenizer
        self.marks = checkpoint.marks
        self.max_length = checkpoint.settings.max_length
        self.flops_per_token = self.config.flops_per_token
        self.output_shape = checkpoint.network.output_shape

    @property
    def signature(self) -> str:
        fields = {"utility": "bleurt", "checkpoint": self.origin, "max_pair_length": self.max_length}
        return signature_of(fields | {"activation": self.config.activation, "precision": self.config.dtype})

    def prepare(self, texts: Sequence[str]) -> list[Tokens]:
        return [tuple(tokens[: self.max_length]) for tokens in self.tokenizer.encode(texts)]

    def template(self, table: TokenTable, pairs: Pairs, *, whole: bool = False) -> Template:
        """The official truncation: tokens go from the end of the longer text, on a tie the hypothesis."""
        budget = self.max_length * (3 if whole else 1) - sum(map(len, self.marks))
        hypothesis = table.span(pairs.hyps, np.maximum(budget // 2, budget - table.lengths[pairs.refs]))
        reference = table.span(pairs.refs, budget - hypothesis.lengths)
        return self.marks.before, reference, self.marks.between, hypothesis, self.marks.after

    def inputs(self, table: TokenTable, template: Template, width: int) -> tuple[np.ndarray, ...]:
        second = np.arange(width) >= self.second_starts(template)[:, None]
        return *table.joined(template, width), second.astype(np.int32)

    def second_starts(self, template: Template) -> Int[np.ndarray, " P"]:
        """Where the segment ids change to 1. With RoBERTa's marks they never do."""
        return length_of(template[:3]) + self.max_length * (len(self.marks.between) > 1)

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], Regressor], *inputs: Array) -> Float[Array, " P"]:
        return network()(*inputs)
