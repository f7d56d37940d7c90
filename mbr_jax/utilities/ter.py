"""Translation edit rate (Snover et al., 2006): sacrebleu's, with its defaults, called as a user's function is."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics.ter import TER

from mbr_jax.errors import MbrError
from mbr_jax.options import signature_of
from mbr_jax.utilities.base import Evaluation
from mbr_jax.utilities.function import FunctionUtility

MAX_WORDS = 2000


class Ter(FunctionUtility):
    def __init__(self, *, workers: int | None = None):
        sentence_score = TER().sentence_score

        # A closure travels to the processes by value, so they need not import this module, and with it JAX.
        def ter(hypothesis: str, reference: str) -> float:
            return sentence_score(hypothesis, [reference]).score

        super().__init__(ter, lower_is_better=True, workers=workers)

    @property
    def signature(self) -> str:
        return signature_of({"utility": "ter", "case": "lc", "tok": "tercom"})

    def check(self, texts: Sequence[str]) -> None:
        if (longest := max(map(_words, texts), default=0)) > MAX_WORDS:
            raise MbrError(f"a text has {longest:,} words, but ter takes {MAX_WORDS:,}; split it, or use chrf.")

    def over_references(
        self, scores: Float[np.ndarray, "R N"], hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Evaluation:
        """The fewest edits to any reference, over the references' mean length."""
        lengths = np.array([list(map(_words, texts)) for texts in references])
        edits = np.where(lengths, np.round(scores * lengths / 100), list(map(_words, hypotheses))).min(axis=0)
        statistics = np.array([edits, lengths.mean(axis=0)])
        return _rate(*statistics), statistics.sum(axis=1)

    def corpus_score(self, statistics: Float[np.ndarray, " 2"]) -> float:
        return float(_rate(*statistics))


def _words(text: str) -> int:
    return len(text.split())


def _rate(edits: np.ndarray, length: np.ndarray) -> np.ndarray:
    return 100 * np.where(length > 0, edits / np.maximum(length, 1e-9), edits > 0)
