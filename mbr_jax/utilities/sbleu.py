"""Sentence BLEU with add-one smoothing (Lin and Och, 2004): sacrebleu's `add-k` with k = 1."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics.bleu import BLEU

from mbr_jax.checkpoints.languages import target_language
from mbr_jax.errors import MbrError
from mbr_jax.options import check_choice, signature_of
from mbr_jax.utilities.base import Evaluation
from mbr_jax.utilities.ngrams import Ngrams, Units, aligned_matches, extract
from mbr_jax.utilities.overlap import OverlapUtility

ORDER = 4
TOKENIZERS = ("13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab")
UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]+")
"""Kana and ideographs."""


def sbleu(xp: Any, matches: Sequence[Any], hyp_totals: Sequence[Any], ref_totals: Sequence[Any]) -> Any:
    """Unigrams are not smoothed, so texts with no word in common score 0."""
    length = xp.maximum(hyp_totals[0], 1)
    smoothed = math.prod((m + 1) / (h + 1) for m, h in zip(matches[1:], hyp_totals[1:], strict=True))
    brevity = xp.exp(xp.minimum(1 - ref_totals[0] / length, 0))
    return 100 * brevity * xp.sqrt(xp.sqrt(matches[0] / length * smoothed))


class SentenceBleu(OverlapUtility):
    name = "sbleu"
    formula = sbleu

    def __init__(self, *, langs: str | None = None, tokenize: str | None = None, lowercase: bool = False):
        if tokenize is not None:
            check_choice("tokenizer", tokenize, TOKENIZERS)
        target = target_language(langs)
        try:
            self._tokenizer = BLEU(tokenize=tokenize, trg_lang=target).tokenizer
        except RuntimeError as error:
            extra = (tokenize or target)[:2]
            raise MbrError(
                f"sbleu needs MeCab for this language: pip install 'sacrebleu[{extra}]', or give --tokenize char."
            ) from error
        # A target such as `de` settles the matter; `yue` or `jp`, which sacrebleu does not know, do not.
        self._guessed = tokenize is None and (len(target) != 2 or target in ("cn", "jp"))
        self.lowercase = lowercase

    @property
    def signature(self) -> str:
        case = "lc" if self.lowercase else "mixed"
        return signature_of(
            {"utility": "sbleu", "tok": self._tokenizer.signature(), "case": case, "precision": "float32"}
        )

    def check(self, texts: Sequence[str]) -> None:
        if self._guessed and 5 * sum(map(len, UNSPACED.findall(joined := "".join(texts)))) > len(joined):
            raise MbrError(
                "the text is Chinese or Japanese, which sbleu's default tokenizer cannot split into words; "
                "give the target language with --langs (such as en-zh or en-ja), or choose with --tokenize."
            )

    def prepare(self, texts: Sequence[str]) -> list[Ngrams]:
        texts = [text.lower() for text in texts] if self.lowercase else texts
        return list(extract(Units.of_words([self._tokenizer(text.rstrip()).split() for text in texts]), ORDER))

    def evaluate(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Evaluation:
        """A segment's reference length is the nearest to its own, or the shorter of two as near."""
        count = len(hypotheses)
        orders = self.prepare([*hypotheses, *itertools.chain(*references)])
        matches = [aligned_matches(order, count, range(1, 1 + len(references))) for order in orders]
        totals = [order.totals[:count] for order in orders]
        lengths = np.sort(orders[0].totals[count:].reshape(-1, count), axis=0)
        nearest = lengths[np.abs(lengths - totals[0]).argmin(axis=0), np.arange(count)]
        return sbleu(np, matches, totals, [nearest]), np.sum([*matches, *totals, nearest], axis=1, dtype=float)

    def corpus_score(self, statistics: Float[np.ndarray, " S"]) -> float:
        """Corpus BLEU as sacrebleu reports it, without the add-one."""
        counts = statistics.astype(int).tolist()
        matches, totals = counts[:ORDER], counts[ORDER:-1]
        return BLEU.compute_bleu(matches, totals, totals[0], counts[-1], smooth_method="exp").score
