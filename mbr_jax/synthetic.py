"""The synthetic pre-training data of BLEURT (Sellam et al., 2020): its format and its settings. Imports no JAX."""

import dataclasses
import os
import re
from collections.abc import Sequence

from mbr_jax.errors import MbrError
from mbr_jax.options import PRECISIONS, check_choice, check_range, refuse_none

SYNTHETIC_FORMAT = 1
SIGNALS = {"bleu": 1, "rouge": 3, "bertscore": 3, "likelihood": 4, "entailment": 3, "backtranslated": 2}
"""The labels of a pair, each a list of this many numbers."""
CLASSIFIED = ("entailment", "backtranslated")
"""The signals that are probabilities of classes."""
BACKTRANSLATION = "backtranslation"
PERTURBATIONS = ("scattered", "span", BACKTRANSLATION)

Model = str | os.PathLike[str]
"""A folder, or an id on the Hugging Face Hub."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Synthesis:
    """How sentences become labelled pairs. The numbers are the paper's, where it gives them."""

    masked_lm: Model = "google-bert/bert-base-cased"
    forward_model: Model | Sequence[Model] = "google-t5/t5-small"
    backward_model: Model | Sequence[Model] = "google/flan-t5-small"
    """These two translate into the pivots and back. Each is one model, or one for each pivot."""
    bertscore_model: Model = "google-bert/bert-large-uncased"
    bertscore_layer: int | None = None
    entailment_model: Model = "facebook/bart-large-mnli"
    language: str = "en"
    pivots: Sequence[str] = ("fr", "de")
    """The two languages of the likelihoods. Back-translation goes through the second."""

    methods: Sequence[str] = PERTURBATIONS
    methods_per_line: int | None = None
    """Each sentence gets this many of the methods, drawn at random. By default all."""
    max_masks: int = 15
    beam_size: int = 8
    """Of mask filling."""
    beams_kept: int = 1
    """How many of a mask filling's final beams become pairs."""
    translation_beam_size: int = 4
    drop_rate: float = 0.3
    """The share of the pairs that are repeated with words dropped from the candidate."""
    rouge_order: int = 2
    max_tokens: int = 128
    """A longer sentence is left out, and counted."""

    seed: int = 0
    precision: str | None = None
    chunk_lines: int = 256
    """Lines that are worked on and saved together. Memory follows this, and so does the work that a kill undoes."""

    def __post_init__(self) -> None:
        refuse_none(self)
        for name in ("masked_lm", "bertscore_model", "entailment_model"):
            if not _is_model(getattr(self, name)):
                raise MbrError(f"{name} must be a folder or an id on the hub, not {getattr(self, name)!r}.")
        for name in ("forward_model", "backward_model"):
            given = getattr(self, name)
            if not (_is_model(given) or (_is_list(given, 1, 2) and all(map(_is_model, given)))):
                raise MbrError(f"{name} must be one model, or a list with one for each pivot, not {given!r}.")
        if not _is_list(self.pivots, 2, 2):
            raise MbrError(f"pivots must be two languages, such as fr and de, not {self.pivots!r}.")
        codes = self.language, *self.pivots
        if not all(isinstance(code, str) and re.fullmatch(r"\w+", code) for code in codes) or len(set(codes)) < 3:
            raise MbrError(f"the language and the pivots must be three different codes, not {codes!r}.")
        if not _is_list(self.methods, 1, len(PERTURBATIONS)):
            raise MbrError(f"methods must be a list of some of {', '.join(PERTURBATIONS)}, not {self.methods!r}.")
        for method in self.methods:
            check_choice("method", method, PERTURBATIONS)
        if len(set(self.methods)) < len(self.methods):
            raise MbrError(f"methods must name each only once, unlike {self.methods!r}.")
        check_range("bertscore_layer", self.bertscore_layer, 1)
        check_range("methods_per_line", self.methods_per_line, 1, len(self.methods))
        check_range("max_masks", self.max_masks, 1, 512)
        check_range("beam_size", self.beam_size, 1, 64)
        check_range("beams_kept", self.beams_kept, 1, self.beam_size)
        check_range("translation_beam_size", self.translation_beam_size, 1, 64)
        check_range("drop_rate", self.drop_rate, 0, 1, whole=False)
        check_range("rouge_order", self.rouge_order, 1, 4)
        check_range("max_tokens", self.max_tokens, 1, 512)
        check_range("seed", self.seed, 0, 2**32 - 1)
        check_range("chunk_lines", self.chunk_lines, 1, 65_536)
        if self.precision is not None:
            check_choice("precision", self.precision, PRECISIONS)


def _is_model(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and value != ""


def _is_list(value: object, least: int, most: int) -> bool:
    return isinstance(value, list | tuple) and least <= len(value) <= most
