"""The random choices of synthesis. Each depends on the seed, the line's number and its purpose, and on nothing else."""

import zlib
from collections.abc import Sequence

import numpy as np

from mbr_jax.synthetic import PERTURBATIONS, Synthesis


def randomness(seed: int, line: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, line, zlib.crc32(purpose.encode())])


def methods_of(line: int, settings: Synthesis) -> list[str]:
    methods = [method for method in PERTURBATIONS if method in settings.methods]
    drawn = randomness(settings.seed, line, "methods").permutation(len(methods))[: settings.methods_per_line]
    return [methods[index] for index in sorted(drawn)]


def masked_words(sizes: Sequence[int], method: str, max_masks: int, rng: np.random.Generator) -> list[int]:
    """The words to mask, in order, given how many tokens each has. Empty only if no word fits in `max_masks`."""
    fitting = [word for word, size in enumerate(sizes) if 0 < size <= max_masks]
    if not fitting:
        return []
    order = np.arange(rng.choice(fitting), len(sizes)) if method == "span" else rng.permutation(fitting)
    most = np.searchsorted(np.cumsum(np.take(sizes, order)), max_masks, side="right")
    return sorted(order[: rng.integers(1, most + 1)].tolist())


def drop_words(text: str, rng: np.random.Generator) -> str:
    """From one word to all of them."""
    words = text.split()
    kept = rng.permutation(len(words))[rng.integers(1, len(words) + 1) :]
    return " ".join(words[index] for index in sorted(kept))
