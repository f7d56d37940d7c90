"""Loads the networks that the settings name, each once."""

import contextlib
import dataclasses
import functools
from typing import cast

from mbr_jax.checkpoints.bert import describe_bert
from mbr_jax.checkpoints.classifier import class_names, load_classifier
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.checkpoints.masked_lm import load_masked_lm
from mbr_jax.checkpoints.translation import load_checkpoint
from mbr_jax.devices import Layout
from mbr_jax.errors import located
from mbr_jax.generation.model import TranslationModel
from mbr_jax.synthesis.entailment import Entailment, class_order
from mbr_jax.synthesis.filling import MaskFiller
from mbr_jax.synthesis.pivot import Pivot
from mbr_jax.synthetic import BACKTRANSLATION, Synthesis
from mbr_jax.utilities.bertscore import BertScore
from mbr_jax.utilities.registry import load_utility


@dataclasses.dataclass(frozen=True, kw_only=True)
class Models:
    filler: MaskFiller | None
    """Only if a method needs it."""
    pivots: list[Pivot]
    bertscore: BertScore
    """Set to give precision alone."""
    entailment: Entailment


def load_models(settings: Synthesis, precision: str, layout: Layout) -> Models:
    def setting(name: str) -> contextlib.AbstractContextManager[None]:
        return located(f"{name} {getattr(settings, name)}")

    # Loading takes twice a network's memory for a while, so the largest comes first.
    with setting("entailment_model"):
        order = class_order(class_names(folder := find_folder(settings.entailment_model)))
        entailment = Entailment(load_classifier(folder, precision), order, folder.name)
    with located("bertscore_model"):
        checkpoint, layer = settings.bertscore_model, settings.bertscore_layer
        bertscore = load_utility("bertscore", checkpoint=checkpoint, layer=layer, alpha=0, precision=precision)
    filler = None
    if set(settings.methods) != {BACKTRANSLATION}:
        with setting("masked_lm"):
            bert = describe_bert(folder := find_folder(settings.masked_lm), precision)
            filler = MaskFiller(bert, load_masked_lm(folder, bert), settings.beam_size, layout)
    pivots = _pivots(settings, precision, layout)
    return Models(filler=filler, pivots=pivots, bertscore=cast(BertScore, bertscore), entailment=entailment)


def _pivots(settings: Synthesis, precision: str, layout: Layout) -> list[Pivot]:
    load = functools.cache(lambda name: load_checkpoint(name, precision))

    def direction(setting: str, number: int, langs: str) -> TranslationModel:
        given = getattr(settings, setting)
        name = given[number % len(given)] if isinstance(given, list | tuple) else given
        with located(setting):
            checkpoint = load(name)
        with located(f"{setting} {name}"):
            return TranslationModel(checkpoint, str(name), langs)

    return [
        Pivot(
            direction("forward_model", number, f"{settings.language}-{pivot}"),
            direction("backward_model", number, f"{pivot}-{settings.language}"),
            settings.translation_beam_size,
            layout,
        )
        for number, pivot in enumerate(settings.pivots)
    ]
