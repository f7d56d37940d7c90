"""Loss and BLEU on held-out pairs. Each host takes a share."""

import hashlib
import json
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from mbr_jax.corpus.direction import check_direction
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.files.bitext import Pair
from mbr_jax.generation.generate import Generator
from mbr_jax.generation.model import TranslationModel
from mbr_jax.options import Generation
from mbr_jax.training.data import Data
from mbr_jax.training.forced import log_probs
from mbr_jax.utilities.sbleu import SentenceBleu


class DevSet:
    def __init__(self, texts: Sequence[Pair], data: Data, max_tokens: int, tokenize: str | None):
        vocabulary = data.vocabulary
        sides = (vocabulary.encode([pair[side] for pair in texts]) for side in (0, 1))
        self._texts, self._tokens = [], []
        for number, (pair, source, target) in enumerate(zip(texts, *sides, strict=True), 1):
            if max(len(source), len(target)) >= max_tokens:
                raise MbrError(f"line {number} has more than {max_tokens - 1:,} tokens; split it into sentences.")
            if source and target:
                self._texts.append(pair)
                self._tokens.append(([*source, vocabulary.end_id], [*target, vocabulary.end_id]))
            elif source or target:
                raise MbrError(f"line {number} is blank on one side only; the sides may be out of step.")
        if not self._texts:
            raise MbrError("it has no pairs.")
        check_direction(self._tokens, data.pairs(0, 0, max_tokens), len(vocabulary))
        self._bleu = SentenceBleu(langs=data.langs, tokenize=tokenize)
        self._bleu.check([reference for _, reference in self._texts])
        self.identity = (
            f"{len(self._texts)} pairs ({hashlib.sha256(json.dumps(self._tokens).encode()).hexdigest():.12})"
        )

    def scores(self, model: TranslationModel, beam_size: int, layout: Layout) -> dict[str, float]:
        """The loss is per target token and unsmoothed. BLEU is sacrebleu's, on text."""
        share = slice(jax.process_index(), None, jax.process_count())
        lengths = [len(target) for _, target in self._tokens]
        loss = -_over_hosts(log_probs(model.network, self._tokens[share], layout).sum()) / sum(lengths)
        if not math.isfinite(loss):
            return {"loss": float(loss)}
        # An untrained model rambles. Stopping it early saves time, and costs a trained one nothing.
        options = Generation(sampling="beam", beam_size=beam_size, max_length=max(lengths) * 3 // 2 + 8)
        sources, references = ([pair[side] for pair in self._texts[share]] for side in (0, 1))
        hypotheses = [pool.candidates[0] for pool in Generator(model, options, layout).pools(sources)]
        # The empty pair adds nothing, and gives a host without a share something to count.
        _, statistics = self._bleu.evaluate([*hypotheses, ""], [[*references, ""]])
        return {"loss": float(loss), "bleu": self._bleu.corpus_score(_over_hosts(statistics))}


def _over_hosts(values: np.ndarray) -> np.ndarray:
    return multihost_utils.process_allgather(np.asarray(values, np.float32)).sum(axis=0, dtype=np.float64)
