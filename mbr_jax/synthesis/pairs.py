"""From a chunk of lines to labelled pairs. Nothing is carried from one chunk to the next, so a run can resume there."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.synthesis.draws import drop_words, masked_words, methods_of, randomness
from mbr_jax.synthesis.filling import Masking
from mbr_jax.synthesis.models import Models
from mbr_jax.synthesis.similarity import Overlap, bertscore
from mbr_jax.synthetic import BACKTRANSLATION, SIGNALS, SYNTHETIC_FORMAT, Synthesis

DECIMALS = 6


class Pair(NamedTuple):
    line: int
    reference: str
    candidate: str
    method: str
    dropped: bool


class Synthesizer:
    def __init__(self, settings: Synthesis, models: Models, layout: Layout):
        self._settings, self._models, self._layout = settings, models, layout
        self._overlap = Overlap(settings.language, settings.rouge_order)

    def __call__(self, lines: Sequence[tuple[int, str]]) -> tuple[list[dict[str, Any]], dict[str, int]]:
        """The records of these numbered lines, and counts of what was left out or cut."""
        counts: collections.Counter[str] = collections.Counter()
        sentences = {}
        for line, text in lines:
            if fault := self._fault(text := text.strip()):
                counts[fault] += 1
            else:
                sentences[line] = text
        candidates = self._perturbed(sentences, counts)
        pairs = [pair for key in candidates for pair in self._with_drops(*key, sentences[key[0]], candidates[key])]
        records = self._labelled(pairs, counts) if pairs else []
        for pivot in self._models.pivots:
            pivot.forget()
        return records, dict(+counts)

    def _fault(self, text: str) -> str | None:
        if not any(character.isprintable() and not character.isspace() for character in text):
            return "blank"
        limit, filler = self._settings.max_tokens, self._models.filler
        for pivot in self._models.pivots:
            model = pivot.forward.model
            if len(model.tokenizer.encode([text])[0]) > limit or len(model.framed(text)) > model.config.max_positions:
                return "long"
        if filler and sum(len(word.tokens) for word in filler.speller.words(text)) > min(limit, filler.max_tokens):
            return "long"
        return None

    def _perturbed(
        self, sentences: dict[int, str], counts: collections.Counter[str]
    ) -> dict[tuple[int, str], list[str]]:
        """The candidates of each line and method."""
        settings, filler = self._settings, self._models.filler
        found: dict[tuple[int, str], list[str]] = {(n, m): [] for n in sentences for m in methods_of(n, settings)}
        translated = [line for line, method in found if method == BACKTRANSLATION]
        trips = self._models.pivots[-1].round_trips([sentences[line] for line in translated])
        found |= {(line, BACKTRANSLATION): [text] for line, text in zip(translated, trips, strict=True)}
        if filler is None:
            return found
        maskings: dict[tuple[int, str], Masking] = {}
        for line, method in found:
            if method != BACKTRANSLATION:
                words, rng = filler.speller.words(sentences[line]), randomness(settings.seed, line, method)
                if masked := masked_words([len(word.tokens) for word in words], method, settings.max_masks, rng):
                    maskings[line, method] = words, masked
                else:
                    counts["unmasked"] += 1
        for key, texts in zip(maskings, filler.fill(list(maskings.values())), strict=True):
            # With few masks the best beam is often the sentence itself, which is no perturbation.
            found[key] = ([text for text in texts if text != sentences[key[0]]] or texts)[: settings.beams_kept]
        return found

    def _with_drops(self, line: int, method: str, reference: str, candidates: list[str]) -> Iterator[Pair]:
        for number, candidate in enumerate(candidates):
            yield Pair(line, reference, candidate, method, False)
            rng = randomness(self._settings.seed, line, f"drop {method} {number}")
            if candidate and rng.random() < self._settings.drop_rate:
                yield Pair(line, reference, drop_words(candidate, rng), method, True)

    def _labelled(self, pairs: list[Pair], counts: collections.Counter[str]) -> list[dict[str, Any]]:
        models = self._models
        references, candidates = [pair.reference for pair in pairs], [pair.candidate for pair in pairs]
        signals = {
            "bleu": self._overlap.bleu(references, candidates),
            "rouge": self._overlap.rouge(references, candidates),
            "backtranslated": np.eye(2)[[int(pair.method == BACKTRANSLATION) for pair in pairs]],
        }
        signals["bertscore"], cut = bertscore(models.bertscore, references, candidates, self._layout)
        signals["entailment"], also_cut = models.entailment(references, candidates, self._layout)
        both_ways = list(zip(references + candidates, candidates + references, strict=True))
        likelihoods, cuts = zip(*(pivot.likelihoods(both_ways) for pivot in models.pivots), strict=True)
        signals["likelihood"] = np.reshape(likelihoods, (-1, len(pairs))).T
        counts["cut"] += int((cut | also_cut | np.reshape(cuts, (-1, len(pairs))).any(axis=0)).sum())
        for name, values in signals.items():
            if not np.isfinite(values).all():
                raise MbrError(f"{name} came out as NaN; its model is damaged, or overflows at this precision.")
        rounded = {name: signals[name].astype(float).round(DECIMALS).tolist() for name in SIGNALS}
        return [
            {"synthetic_format": SYNTHETIC_FORMAT, **pair._asdict(), **{name: rounded[name][row] for name in SIGNALS}}
            for row, pair in enumerate(pairs)
        ]
