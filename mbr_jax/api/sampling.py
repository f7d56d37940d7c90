"""From source text to pools of candidates."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from mbr_jax.checkpoints.translation import load_checkpoint
from mbr_jax.devices import Layout, resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.generation.generate import Generator
from mbr_jax.generation.model import TranslationModel
from mbr_jax.options import MAX_SAMPLE_LENGTH, Generation
from mbr_jax.pools import Pool, as_texts
from mbr_jax.progress import logger


def load_model(
    name: str | os.PathLike[str],
    *,
    langs: str | None = None,
    prefix: str | None = None,
    precision: str | None = None,
    vocabulary: str | os.PathLike[str] | None = None,
) -> TranslationModel:
    """Loads a T5, mT5, MADLAD-400, Marian, M2M100, NLLB, mBART or BART model, one from `train`, or a T5X checkpoint.

    Args:
        name: A folder, or an id on the Hugging Face Hub.
        langs: The language pair, such as `en-de`, or in the model's own codes. One that it does not know is refused.
        prefix: Text to put before each source, exactly as given, instead of the pair's own.
        precision: `float32` or `bfloat16`. By default the first on CPU and the second on accelerators.
        vocabulary: The SentencePiece model of a T5X checkpoint that lacks one.
    """
    checkpoint = load_checkpoint(name, resolve_precision(precision), vocabulary)
    with located(f"model {name}"):
        return TranslationModel(checkpoint, str(name), langs, prefix)


def sample(
    model: TranslationModel, sources: Iterable[str], *, layout: Layout | None = None, **options: Any
) -> list[Pool]:
    """A pool of candidates for each source. `options` are the fields of `Generation`."""
    return list(sample_stream(model, checked_sources(model, sources), Generation(**options), layout))


def checked_sources(model: TranslationModel, sources: Iterable[str]) -> list[str]:
    """Finds a source that is too long before the others are translated."""
    if not isinstance(model, TranslationModel):
        raise MbrError(f"the model must come from load_model, not be a {type(model).__name__}.")
    sources = as_texts(sources, "sources")
    for number, source in enumerate(sources, 1):
        with located(f"source {number}"):
            model.encode(source)
    return sources


def sample_stream(
    model: TranslationModel, sources: Iterable[str], options: Generation, layout: Layout | None = None
) -> Iterator[Pool]:
    """Like `sample`, but reads and yields as it goes."""
    if isinstance(sources, str):
        raise MbrError("sources must be a list of strings, not str.")
    total = truncated = 0
    for pool in Generator(model, options, layout or Layout.local()).pools(sources):
        total += len(pool.candidates)
        truncated += pool.num_truncated or 0
        yield pool
    if truncated:
        most = f", up to the model's {model.max_length:,}" if model.max_length < MAX_SAMPLE_LENGTH else ""
        logger.warning(f"{truncated:,} of {total:,} samples reached the length limit; --max-length raises it{most}.")
