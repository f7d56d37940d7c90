"""chrF (Popović, 2015) and chrF++ (Popović, 2017), with the defaults of sacrebleu."""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mbr_jax.options import signature_of
from mbr_jax.utilities.base import Evaluation
from mbr_jax.utilities.ngrams import Ngrams, Units, aligned_matches, extract
from mbr_jax.utilities.overlap import OverlapUtility

CHARACTER_ORDER = 6
BETA = 2


def chrf(xp: Any, matches: Sequence[Any], hyp_totals: Sequence[Any], ref_totals: Sequence[Any]) -> Any:
    """The F-score of precision and recall, each averaged over the orders that both texts have."""
    precision = sum(m / xp.maximum(h, 1) for m, h in zip(matches, hyp_totals, strict=True))
    recall = sum(m / xp.maximum(r, 1) for m, r in zip(matches, ref_totals, strict=True))
    orders = sum(xp.minimum(h, 1) * xp.minimum(r, 1) for h, r in zip(hyp_totals, ref_totals, strict=True))
    return 100 * (1 + BETA**2) * precision * recall / xp.maximum((BETA**2 * precision + recall) * orders, 1e-30)


def _words(text: str) -> list[str]:
    """A word sheds one punctuation mark at most: its last character, or else its first."""
    words: list[str] = []
    for word in text.split():
        if len(word) > 1 and word[-1] in string.punctuation:
            words += word[:-1], word[-1]
        elif len(word) > 1 and word[0] in string.punctuation:
            words += word[0], word[1:]
        else:
            words.append(word)
    return words


class Chrf(OverlapUtility):
    formula = chrf

    def __init__(self, *, word_order: int = 0, lowercase: bool = False):
        self.name = "chrf" + "+" * word_order
        self.word_order, self.lowercase = word_order, lowercase

    @property
    def signature(self) -> str:
        return signature_of({"utility": self.name, "case": "lc" if self.lowercase else "mixed", "precision": "float32"})

    def prepare(self, texts: Sequence[str]) -> list[Ngrams]:
        texts = [text.lower() for text in texts] if self.lowercase else texts
        orders = list(extract(Units.of_characters(["".join(text.split()) for text in texts]), CHARACTER_ORDER))
        if self.word_order:
            orders += extract(Units.of_words([_words(text) for text in texts]), self.word_order)
        return orders

    def evaluate(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Evaluation:
        """Each segment counts with the reference that suits it best."""
        count = len(hypotheses)
        orders = self.prepare([*hypotheses, *itertools.chain(*references)])
        totals = np.array([order.totals.reshape(-1, count) for order in orders], float)
        matches = np.array([[aligned_matches(o, count, [1 + r]) for r in range(len(references))] for o in orders])
        # sacrebleu leaves a hypothesis's n-grams out of the corpus total if the reference has none.
        statistics = np.array([matches, totals[:, :1] * (totals[:, 1:] > 0), totals[:, 1:]])
        scores = chrf(np, *statistics)
        return scores.max(axis=0), statistics[..., scores.argmax(axis=0), np.arange(count)].sum(axis=-1).ravel()

    def corpus_score(self, statistics: Float[np.ndarray, " S"]) -> float:
        return float(chrf(np, *statistics.reshape(3, -1)))
