"""The two kinds of neural utility: those that read a pair together, and those that read each text alone."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import Placed
from mbr_jax.options import check_range
from mbr_jax.utilities.base import Utility

Tokens = tuple[int, ...]


class Pairs(NamedTuple):
    """Indices of texts. A utility that needs no source has any text there."""

    hyps: Int[np.ndarray, " P"]
    refs: Int[np.ndarray, " P"]
    sources: Int[np.ndarray, " P"]

    def take(self, which: Int[np.ndarray, " Q"]) -> "Pairs":
        return Pairs(*(indices[which] for indices in self))


class Span(NamedTuple):
    """A run of a table's tokens for each row of a network's input."""

    starts: Int[np.ndarray, " P"]
    lengths: Int[np.ndarray, " P"]


Template = Sequence[Span | Tokens]
"""The parts of an input, in order. Plain tokens are the same in every row."""


@dataclasses.dataclass(frozen=True)
class TokenTable:
    """The token ids of many texts, end to end."""

    tokens: Int[np.ndarray, " M"]
    starts: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " N"]

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        lengths = np.array([len(tokens) for tokens in sequences], np.int32)
        # One spare token keeps the start of an empty last text inside the table.
        tokens = np.array([*(token for tokens in sequences for token in tokens), 0], np.int32)
        return cls(tokens, np.cumsum(lengths, dtype=np.int32) - lengths, lengths)

    def span(self, texts: Int[np.ndarray, " P"], limit: int | Int[np.ndarray, " P"] | None = None) -> Span:
        return Span(
            self.starts[texts], self.lengths[texts] if limit is None else np.minimum(self.lengths[texts], limit)
        )

    def joined(self, template: Template, width: int) -> tuple[Int[np.ndarray, "P T"], Int[np.ndarray, " P"]]:
        """Rows cut or padded to `width`, and their lengths."""
        rows, end = np.zeros((1, width), np.int32), np.zeros((1, 1), np.int32)
        for part in template:
            offsets = np.arange(width, dtype=np.int32) - end
            if isinstance(part, Span):
                tokens, length = self.tokens.take(part.starts[:, None] + offsets, mode="clip"), part.lengths[:, None]
            else:
                tokens, length = (
                    np.array(part, np.int32).take(offsets, mode="clip"),
                    np.full((1, 1), len(part), np.int32),
                )
            rows, end = np.where((offsets >= 0) & (offsets < length), tokens, rows), end + length
        return rows, np.minimum(end[:, 0], width)


def length_of(template: Template) -> Int[np.ndarray, " P"]:
    return np.asarray(sum(part.lengths if isinstance(part, Span) else len(part) for part in template))


def length_limit(given: int | None, own: int, most: int) -> int:
    check_range("max_pair_length", given, 5, most)
    return own if given is None else given


class NeuralUtility(Utility[list[Tokens]]):
    """Every token of padding costs it as much as a real one."""

    network: Placed
    max_length: int
    """Of one input, with its special tokens."""

    @staticmethod
    @abc.abstractmethod
    def forward(network: Callable[[], Any], *inputs: Array) -> Float[Array, "P ..."]:
        """Jitted."""


class CrossEncoder(NeuralUtility):
    """Runs its network on each pair."""

    flops_per_token: int
    output_shape: tuple[int, ...] = ()
    """For one pair. Only a metric in pre-training gives more than a score."""

    @abc.abstractmethod
    def template(self, table: TokenTable, pairs: Pairs, *, whole: bool = False) -> Template:
        """Unless `whole`, with the texts cut by the utility's own rule. What still exceeds `max_length` is dropped."""

    def inputs(self, table: TokenTable, template: Template, width: int) -> tuple[np.ndarray, ...]:
        return table.joined(template, width)


Encoding = tuple[np.ndarray, ...]
"""What is kept of a text: arrays with a row for each of its vectors."""


class Side(NamedTuple):
    """The encodings of several texts, end to end and padded."""

    features: tuple[Any, ...]
    owners: Int[Array, " M"]
    """The number of each row's text. Padding has a number beyond the texts that a side can hold."""


class BiEncoder(NeuralUtility):
    """Runs its network on each text, between `first_id` and `last_id`, and compares what comes out.

    Several texts share a row, so the inputs of `forward` are the fields of `Rows`.
    """

    first_id: int
    last_id: int
    side_size: int
    """The vectors of a side that suit a CPU."""
    vectors_per_text: int
    """A side of M vectors holds at most M / this many texts."""

    @abc.abstractmethod
    def keep(self, tokens: Int[np.ndarray, " T"], output: Float[np.ndarray, "T D"]) -> Encoding:
        """`output` is the network's for the tokens of one text."""

    @abc.abstractmethod
    def compare(
        self, hyps: Side, refs: Side, source: Encoding | None, device: Any, *, mirrored: bool
    ) -> Float[Array, "directions H R"]:
        """The scores and, if `mirrored`, those with the roles exchanged, which share most of the work."""
