"""What goes into MBR and what comes out: a pool of candidates, and a choice."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mbr_jax.errors import MbrError
from mbr_jax.options import MAX_POOL_SIZE

MAX_TEXT_LENGTH = 1_000_000


def as_texts(texts: Iterable[str], name: str) -> list[str]:
    """`texts` as a list, refusing a lone string, which would pass for a list of characters."""
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise MbrError(f"{name} must be a list of strings, not {type(texts).__name__}.")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise MbrError(f"{name} must hold strings, but entry {index} is {text!r:.40}.")
        if len(text) > MAX_TEXT_LENGTH:
            raise MbrError(f"entry {index} of {name} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}.")
    return texts


@dataclasses.dataclass
class Pool:
    """The candidate translations of one source, one entry per draw, repeats kept."""

    candidates: list[str]
    source: str | None = None
    log_probs: list[float] | None = None
    """The model's own log-probability of each draw, before any truncation or temperature."""
    num_tokens: list[int] | None = None
    """Tokens of each draw, counting the end token if it got one."""
    pseudo_references: list[str] | None = None
    """What the expectation runs over, if not the candidates themselves."""
    num_truncated: int | None = None
    """Draws that reached the length limit without an end token."""
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Other keys of a pool file, which pass through to JSON Lines output."""

    def __post_init__(self) -> None:
        self.candidates = _as_side(self.candidates, "candidates")
        if self.pseudo_references is not None:
            self.pseudo_references = _as_side(self.pseudo_references, "pseudo_references")
        if not isinstance(self.source, str | None):
            raise MbrError(f"source must be a string, not {self.source!r:.40}.")
        if self.log_probs is not None:
            self._check_numbers(self.log_probs, "log_probs")
        if self.num_tokens is not None:
            self._check_numbers(self.num_tokens, "num_tokens")

    def _check_numbers(self, values: Sequence[float], name: str) -> None:
        if not isinstance(values, list | tuple | np.ndarray):
            raise MbrError(f"{name} must be a list of numbers, not {type(values).__name__}.")
        if len(values) != len(self.candidates):
            raise MbrError(f"there are {len(self.candidates)} candidates but {len(values)} {name}.")
        for index, value in enumerate(values):
            if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not _is_finite(value):
                raise MbrError(f"entry {index} of {name} is {value!r:.40}, not a finite number.")

    @property
    def references(self) -> list[str]:
        return self.pseudo_references or self.candidates


def _is_finite(value: Any) -> bool:
    """Unlike `math.isfinite`, this takes whole numbers of any size."""
    return abs(value) < math.inf


def _as_side(texts: Iterable[str], name: str) -> list[str]:
    texts = as_texts(texts, name)
    if not 1 <= len(texts) <= MAX_POOL_SIZE:
        raise MbrError(f"{name} has {len(texts):,} entries; a pool holds from 1 to {MAX_POOL_SIZE:,}.")
    return texts


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A ranked candidate. `index` is the first position of its text in the pool."""

    text: str
    index: int
    expected_utility: float

    def __str__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class Choice(Candidate):
    """The winner of a pool, and how it was found."""

    pairs_scored: int
    """Distinct pairs of texts that the utility scored."""
    pairs_truncated: int
    """How many of those the utility cut to its length limit."""
    signature: str
    nbest: tuple[Candidate, ...]
    """The best distinct texts, winner first."""
    matrix: Float[np.ndarray, "H R"] | None = dataclasses.field(default=None, repr=False, compare=False)
    """The utility of each candidate against each reference, repeats included, if asked for."""


class Segment(NamedTuple):
    """A translation to be scored."""

    hypothesis: str
    references: Sequence[str]
    source: str | None


@dataclasses.dataclass(frozen=True)
class Scores:
    """Translations scored against references."""

    segments: list[float]
    mean: float
    corpus: float
    """Corpus BLEU, chrF or TER from summed statistics; for other utilities, the mean."""
    pairs_truncated: int
    signature: str
