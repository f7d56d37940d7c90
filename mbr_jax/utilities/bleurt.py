"""BLEURT (Sellam et al., 2020): a regression on `[CLS] reference [SEP] hypothesis [SEP]`."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.devices import Placed
from mbr_jax.nn.regressor import Regressor
from mbr_jax.options import signature_of
from mbr_jax.utilities.base import CrossEncoder, TokenTable

SPECIAL_TOKENS = 3


class Bleurt(CrossEncoder):
    def __init__(self, checkpoint: BleurtCheckpoint, name: str):
        self.name = name
        self.config = checkpoint.network.encoder.config
        self.network = Placed(checkpoint.network)
        self.tokenizer = checkpoint.tokenizer
        self.cls_id, self.sep_id = checkpoint.cls_id, checkpoint.sep_id
        self.max_length = checkpoint.max_length
        self.flops_per_token = self.config.flops_per_token

    @property
    def signature(self) -> str:
        fields = {"utility": "bleurt", "checkpoint": self.name, "max_pair_length": self.max_length}
        return signature_of(fields | {"activation": self.config.activation, "precision": self.config.dtype})

    def prepare(self, texts: Sequence[str], source: str | None) -> list[tuple[int, ...]]:
        return [tuple(tokens[: self.max_length]) for tokens in self.tokenizer.encode(texts)]

    def pair_lengths(
        self, table: TokenTable, hyps: Int[np.ndarray, " P"], refs: Int[np.ndarray, " P"]
    ) -> Int[np.ndarray, " P"]:
        return table.lengths[hyps] + table.lengths[refs] + SPECIAL_TOKENS

    def encode(
        self, table: TokenTable, hyps: Int[np.ndarray, " P"], refs: Int[np.ndarray, " P"], width: int
    ) -> tuple[np.ndarray, ...]:
        """The official truncation: tokens go from the end of the longer text, on a tie the hypothesis."""
        budget = self.max_length - SPECIAL_TOKENS
        hyp_length = np.minimum(table.lengths[hyps], np.maximum(budget // 2, budget - table.lengths[refs]))
        ref_length = np.minimum(table.lengths[refs], budget - hyp_length)
        lengths = ref_length + hyp_length + SPECIAL_TOKENS

        position = np.arange(width, dtype=np.int32)
        second = position >= ref_length[:, None] + 2
        offsets = np.where(second, (table.starts[hyps] - ref_length - 2)[:, None], table.starts[refs, None] - 1)
        tokens = table.tokens.take(offsets + position, mode="clip")
        rows = np.arange(len(tokens))
        tokens[:, 0] = self.cls_id
        tokens[rows, ref_length + 1] = tokens[rows, lengths - 1] = self.sep_id
        return tokens, lengths, second.astype(np.int32)

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], Regressor], *inputs: Array) -> Float[Array, " P"]:
        return network()(*inputs)
