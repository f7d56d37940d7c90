"""What the matrix needs from a utility. None is taken to be symmetric, and each keeps its usual scale.

A utility prepares each distinct text of a segment once, the source among them; after that, texts are indices.
"""

import abc
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.options import QUALITY_ESTIMATORS

Prepared = TypeVar("Prepared")
Evaluation = tuple[Float[np.ndarray, " N"], Float[np.ndarray, " S"]]
"""Each hypothesis's score against its own references, and statistics that add up over a corpus."""


class Utility(abc.ABC, Generic[Prepared]):
    name: str
    lower_is_better = False
    needs_source = False
    needs_reference = True
    """False for quality estimation. The matrix then has one column, whose text is the source."""
    members: tuple["Utility", ...] = ()
    """Of an ensemble."""

    @property
    @abc.abstractmethod
    def signature(self) -> str:
        """All that the scores depend on besides the texts."""

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    def check(self, texts: Sequence[str]) -> None:
        """Raises if these texts cannot be scored rightly. Cheap, since it runs before any work."""

    @abc.abstractmethod
    def prepare(self, texts: Sequence[str]) -> Prepared: ...

    def without_reference(self) -> "Utility":
        if self.needs_reference:
            raise MbrError(f"{self.name} needs a reference; those that do not are {', '.join(QUALITY_ESTIMATORS)}.")
        return self

    def over_references(
        self, scores: Float[np.ndarray, "R N"], hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Evaluation:
        """By default the best reference counts, and a corpus has the mean score."""
        best = self.sign * (self.sign * scores).max(axis=0)
        return best, np.array([best.sum(dtype=np.float64), len(best)])

    def corpus_score(self, statistics: Float[np.ndarray, " S"]) -> float:
        return float(statistics[0] / statistics[1])


class BlockUtility(Utility[Prepared]):
    """Compares prepared texts so cheaply that it pays to score whole rectangles."""

    @abc.abstractmethod
    def block(
        self, prepared: Prepared, hyps: Int[np.ndarray, " H"], refs: Int[np.ndarray, " R"], layout: Layout
    ) -> Float[np.ndarray, "H R"]:
        """Neither side repeats a text."""

    @abc.abstractmethod
    def evaluate(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Evaluation: ...


def missing_source(name: str) -> MbrError:
    return MbrError(
        f'{name} needs the source: give it with -s, as "source" in JSON Lines, or as an argument in Python.'
    )
