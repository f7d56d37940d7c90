"""The signals that are metrics: BLEU, ROUGE and BERTScore, each from 0 to 1."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mbr_jax.devices import Layout
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.utilities.bertscore import BertScore
from mbr_jax.utilities.ngrams import aligned_matches
from mbr_jax.utilities.sbleu import SentenceBleu


class Overlap:
    def __init__(self, language: str, rouge_order: int):
        langs = f"{language}-{language}"
        self._cased, self._uncased = SentenceBleu(langs=langs), SentenceBleu(langs=langs, lowercase=True)
        self._order = rouge_order

    def bleu(self, references: Sequence[str], candidates: Sequence[str]) -> Float[np.ndarray, "P 1"]:
        return self._cased.evaluate(candidates, [references])[0][:, None] / 100

    def rouge(self, references: Sequence[str], candidates: Sequence[str]) -> Float[np.ndarray, "P 3"]:
        """ROUGE-N (Lin, 2004) over the words of BLEU, in lower case."""
        ngrams = self._uncased.prepare([*candidates, *references])[self._order - 1]
        matches = aligned_matches(ngrams, len(candidates), [1])
        return _with_f_score(*(matches / np.maximum(ngrams.totals.reshape(2, -1), 1)))


def bertscore(
    precision: BertScore, references: Sequence[str], candidates: Sequence[str], layout: Layout
) -> tuple[Float[np.ndarray, "P 3"], Bool[np.ndarray, " P"]]:
    """And whether each pair was cut. The utility gives precision alone; with the roles exchanged, that is recall."""
    families: dict[str, dict[str, int]] = {}
    for reference, candidate in zip(references, candidates, strict=True):
        family = families.setdefault(reference, {reference: 0})
        family.setdefault(candidate, len(family))
    matrices = [UtilityMatrix(precision, list(texts), list(texts), None) for texts in families.values()]
    filled = Scorer(precision, layout).fill([Request(m, m.row_of_draw, m.column_of_draw) for m in matrices])
    squares = dict(zip(families, zip(filled, matrices, strict=True), strict=True))
    scores, cut = [], []
    for reference, candidate in zip(references, candidates, strict=True):
        (square, matrix), own = squares[reference], families[reference][candidate]
        scores.append((square[own, 0], square[0, own]))
        cut.append(max(len(matrix.prepared[text]) for text in (0, own)) + 2 > precision.max_length)
    return _with_f_score(*np.transpose(scores)), np.array(cut)


def _with_f_score(precision: Float[np.ndarray, " P"], recall: Float[np.ndarray, " P"]) -> Float[np.ndarray, "P 3"]:
    return np.column_stack([precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-30)])
