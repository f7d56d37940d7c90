"""A pivot language: round trips through it, and the likelihood of one text given another's translation."""

import bisect
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from mbr_jax.devices import Layout
from mbr_jax.generation.generate import Generator
from mbr_jax.generation.model import TranslationModel
from mbr_jax.options import Generation
from mbr_jax.training.forced import log_probs

CPU_BATCH_SIZE = 256
"""It also bounds the decoders' caches, which share the memory with five networks."""


class _Search(Generation):
    def length_limit(self, source_length: int) -> int:
        """Tight, since a beam claims cache for all of it, and a small model that repeats itself runs to its end."""
        return 2 * source_length + 8


class Translator:
    """Remembers its translations, until told to forget them."""

    def __init__(self, model: TranslationModel, beam_size: int, layout: Layout):
        self.model = model
        search = _Search(beam_size=beam_size, batch_size=CPU_BATCH_SIZE if layout.on_cpu else None)
        self._generator = Generator(model, search, layout)
        self._known: dict[str, str] = {}
        self.cut: set[str] = set()
        """Sources that were too long for the model, or whose translation reached the length limit."""

    def __call__(self, sources: Sequence[str]) -> list[str]:
        if new := [source for source in dict.fromkeys(sources) if source not in self._known]:
            for source, pool in zip(new, self._generator.pools(map(self.fitted, new), len(new)), strict=True):
                self._known[source] = pool.candidates[0]
                if pool.num_truncated:
                    self.cut.add(source)
            # Kept, the caches of the four directions would outweigh all the weights.
            self.model.idle_decoders.clear()
        return [self._known[source] for source in sources]

    def fitted(self, source: str) -> str:
        """As much of it as the model can read."""

        def is_too_long(size: int) -> bool:
            return len(self.model.framed(source[:size])) > self.model.config.max_positions

        if not is_too_long(len(source)):
            return source
        self.cut.add(source)
        return source[: max(bisect.bisect_left(range(len(source)), True, key=is_too_long) - 1, 0)]

    def forget(self) -> None:
        self._known.clear()
        self.cut.clear()


class Pivot:
    def __init__(self, forward: TranslationModel, backward: TranslationModel, beam_size: int, layout: Layout):
        self.forward, self.backward = (Translator(model, beam_size, layout) for model in (forward, backward))
        self._layout = layout

    def round_trips(self, texts: Sequence[str]) -> list[str]:
        return self.backward(self.forward(texts))

    def likelihoods(self, pairs: Iterable[tuple[str, str]]) -> tuple[Float[np.ndarray, " P"], Bool[np.ndarray, " P"]]:
        """Of each second text given the first's translation, per token with the end token; and whether any was cut."""
        numbers: dict[tuple[str, str], int] = {}
        inverse = [numbers.setdefault(pair, len(numbers)) for pair in pairs]
        model, given = self.backward.model, [first for first, _ in numbers]
        translations = self.forward(given)
        sources = [model.framed(self.backward.fitted(text)) for text in translations]
        whole = [model.encode_target(second) for _, second in numbers]
        targets = [tokens[: model.max_length] for tokens in whole]
        totals = log_probs(model.network, zip(sources, targets, strict=True), self._layout, opening=model.opening)
        cut = [
            text in self.forward.cut or translation in self.backward.cut or len(tokens) > model.max_length
            for text, translation, tokens in zip(given, translations, whole, strict=True)
        ]
        return (totals / [len(tokens) for tokens in targets])[inverse], np.array(cut)[inverse]

    def forget(self) -> None:
        self.forward.forget()
        self.backward.forget()
