"""Where a translation model's training pairs come from."""

import itertools
from collections.abc import Iterator
from typing import Any, Protocol

import grain

from mbr_jax.corpus.store import Corpus, TokenPair
from mbr_jax.tokenizers.sentencepiece import SentencePiece


class Data(Protocol):
    vocabulary: SentencePiece
    langs: str | None
    longest: int | None
    """Tokens on one side of a pair, if that is known in advance."""
    identity: Any

    def pairs(self, start: int, seed: int, length: int) -> Iterator[TokenPair]:
        """Shuffled and repeated without end, from the `start`-th on. No side has more than `length` tokens."""


class CorpusData:
    def __init__(self, corpus: Corpus):
        self._corpus = corpus
        self.vocabulary = corpus.vocabulary
        self.langs: str | None = corpus.langs
        self.longest: int | None = corpus.longest
        self.identity = f"{len(corpus)} pairs ({corpus.digest:.12})"

    def pairs(self, start: int, seed: int, length: int) -> Iterator[TokenPair]:
        """Each epoch is another permutation of the whole corpus, computed an index at a time."""
        shuffled = grain.MapDataset.source(self._corpus).shuffle(seed).repeat()
        return map(shuffled.__getitem__, itertools.count(start))
