"""Sampling and decoding in one go."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from mbr_jax.api.decoding import decode_stream, set_up
from mbr_jax.api.sampling import checked_sources, sample_stream
from mbr_jax.devices import Layout
from mbr_jax.generation.model import TranslationModel
from mbr_jax.options import DEFAULT_UTILITY, Decoding, Generation
from mbr_jax.pools import Choice, Pool
from mbr_jax.utilities.registry import Spec


def translate(
    model: TranslationModel,
    sources: Iterable[str],
    utility: Spec = DEFAULT_UTILITY,
    *,
    layout: Layout | None = None,
    **options: Any,
) -> list[Choice]:
    """The MBR translation of each source. `options` are the fields of `Generation` and `Decoding`."""
    own = {field.name for field in dataclasses.fields(Decoding)}
    decoding = Decoding(**{name: value for name, value in options.items() if name in own})
    generation = Generation(**{name: value for name, value in options.items() if name not in own - {"seed"}})
    sources = checked_sources(model, sources)
    return [choice for _, choice in translate_stream(model, sources, utility, generation, decoding, layout)]


def translate_stream(
    model: TranslationModel,
    sources: Iterable[str],
    utility: Spec,
    generation: Generation,
    decoding: Decoding,
    layout: Layout | None = None,
) -> Iterator[tuple[Pool, Choice]]:
    """Like `translate`, but reads and yields as it goes, and keeps each pool beside its choice."""
    utility, decoding = set_up(utility, decoding, langs=model.langs)
    for pool, choice in decode_stream(sample_stream(model, sources, generation, layout), utility, decoding, layout):
        signature = f"{model.signature}|{generation.signature}|{choice.signature}"
        yield pool, dataclasses.replace(choice, signature=signature)
