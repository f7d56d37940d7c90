"""What every tokenizer offers."""

from collections.abc import Sequence
from typing import Protocol


class Tokenizer(Protocol):
    def __len__(self) -> int:
        """The size of the vocabulary."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without special tokens. The name of one inside a text is ordinary text."""

    def id_of(self, token: str) -> int | None:
        """None if the vocabulary lacks the token."""


class ReversibleTokenizer(Tokenizer, Protocol):
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Leaves out special tokens, and ids beyond the vocabulary."""


class ListedTokenizer(ReversibleTokenizer, Protocol):
    def vocabulary(self) -> dict[str, int]:
        """Every token with its id."""
