"""What the matrix needs from a utility. Higher is better, and no utility is taken to be symmetric.

A utility prepares each distinct text of a segment once; after that, texts are indices into that list.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import Layout, Placed

Prepared = TypeVar("Prepared")


class Utility(abc.ABC, Generic[Prepared]):
    @property
    @abc.abstractmethod
    def signature(self) -> str:
        """All that the scores depend on besides the texts."""

    def check(self, texts: Sequence[str]) -> None:
        """Raises if these texts cannot be scored rightly. Cheap, since it runs before any work."""

    @abc.abstractmethod
    def prepare(self, texts: Sequence[str], source: str | None) -> Prepared: ...


class BlockUtility(Utility[Prepared]):
    """Compares prepared texts so cheaply that it pays to score whole rectangles."""

    @abc.abstractmethod
    def block(
        self, prepared: Prepared, hyps: Int[np.ndarray, " H"], refs: Int[np.ndarray, " R"], layout: Layout
    ) -> Float[np.ndarray, "H R"]:
        """Neither side repeats a text."""

    @abc.abstractmethod
    def evaluate(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, " S"]]:
        """Each hypothesis's score against its own references, and statistics that add up over a corpus."""

    @abc.abstractmethod
    def corpus_score(self, statistics: Float[np.ndarray, " S"]) -> float: ...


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
        return cls(tokens, np.cumsum(lengths) - lengths, lengths)


class CrossEncoder(Utility[list[tuple[int, ...]]]):
    """Runs a network on each pair, so every token of padding costs as much as a real one."""

    network: Placed
    max_length: int
    flops_per_token: int

    @abc.abstractmethod
    def pair_lengths(
        self, table: TokenTable, hyps: Int[np.ndarray, " P"], refs: Int[np.ndarray, " P"]
    ) -> Int[np.ndarray, " P"]:
        """The tokens of each pair before it is cut to `max_length`."""

    @abc.abstractmethod
    def encode(
        self, table: TokenTable, hyps: Int[np.ndarray, " P"], refs: Int[np.ndarray, " P"], width: int
    ) -> tuple[np.ndarray, ...]:
        """The network's inputs, a row per pair, padded to `width` tokens."""

    @staticmethod
    @abc.abstractmethod
    def forward(network: Callable[[], Any], *inputs: Array) -> Float[Array, " P"]:
        """Jitted."""
