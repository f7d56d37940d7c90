"""How each named utility is set up. Each is imported when asked for, so that chrF never waits for Flax."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mbr_jax.checkpoints.languages import target_language
from mbr_jax.devices import resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.files.lines import TextFile
from mbr_jax.options import CHECKPOINTS, check_range
from mbr_jax.pools import as_texts
from mbr_jax.utilities.base import Utility

Place = str | os.PathLike[str]


def _chrf(name: str, *, lowercase: bool = False) -> Utility:
    from mbr_jax.utilities.chrf import Chrf

    return Chrf(word_order=name.count("+"), lowercase=lowercase)


def _sbleu(name: str, *, langs: str | None = None, tokenize: str | None = None, lowercase: bool = False) -> Utility:
    from mbr_jax.utilities.sbleu import SentenceBleu

    return SentenceBleu(langs=langs, tokenize=tokenize, lowercase=lowercase)


def _ter(name: str, *, workers: int | None = None) -> Utility:
    from mbr_jax.utilities.ter import Ter

    return Ter(workers=workers)


def load_function(function: Any, *, lower_is_better: bool = False, workers: int | None = None) -> Utility:
    from mbr_jax.utilities.function import FunctionUtility

    return FunctionUtility(function, lower_is_better=lower_is_better, workers=workers)


def _bleurt(
    name: str,
    *,
    checkpoint: Place = CHECKPOINTS["bleurt"],
    precision: str | None = None,
    max_pair_length: int | None = None,
    gelu: str | None = None,
) -> Utility:
    from mbr_jax.checkpoints.bleurt import load_bleurt
    from mbr_jax.checkpoints.folder import find_folder
    from mbr_jax.utilities.bleurt import Bleurt

    with located(f"checkpoint {checkpoint}"):
        loaded = load_bleurt(
            find_folder(checkpoint), resolve_precision(precision), max_length=max_pair_length, gelu=gelu
        )
        return Bleurt(loaded, str(checkpoint))


def _matching(
    name: str,
    *,
    checkpoint: Place | None = None,
    precision: str | None = None,
    max_pair_length: int | None = None,
    langs: str | None = None,
    layer: int | None = None,
    alpha: float | None = None,
    idf: Place | Iterable[str] | None = None,
    ngram: int | None = None,
) -> Utility:
    from mbr_jax.checkpoints.bert import describe_bert, load_layers
    from mbr_jax.checkpoints.folder import best_of_run, find_folder
    from mbr_jax.utilities.bertscore import BertScore
    from mbr_jax.utilities.yisi import Yisi

    kind = Yisi if name == "yisi" else BertScore
    if idf is not None:
        idf = _sentences(TextFile(idf)) if isinstance(idf, str | os.PathLike) else as_texts(idf, "idf")
    if checkpoint is None:
        checkpoint = kind.default_model(target_language(langs))
    with located(f"checkpoint {checkpoint}"):
        bert = describe_bert(folder := best_of_run(find_folder(checkpoint)), resolve_precision(precision))
        check_range("layer", layer, 1, bert.config.num_layers)
        encoder = load_layers(folder, bert, layer or kind.default_layer(bert))
    return kind(bert, encoder, str(checkpoint), alpha=alpha, ngram=ngram, idf=idf, max_length=max_pair_length)


def _sentences(file: TextFile) -> Iterator[str]:
    """The file is checked at once, and read again when the tokenizer is there."""
    if (count := sum(1 for line in file if line.strip())) < 2:
        raise MbrError(f"idf needs many sentences, each ended by a line feed, but {file.name} has {count}.")
    return (line for line in file if line.strip())


def _comet(
    name: str,
    *,
    checkpoint: Place | None = None,
    precision: str | None = None,
    max_pair_length: int | None = None,
    base_model: Place | None = None,
) -> Utility:
    """The checkpoint says which kind it is."""
    from mbr_jax.checkpoints.comet import load_comet
    from mbr_jax.utilities.comet import Comet, CometKiwi

    checkpoint = CHECKPOINTS[name] if checkpoint is None else checkpoint
    with located(f"checkpoint {checkpoint}"):
        loaded = load_comet(checkpoint, resolve_precision(precision), base_model)
        if name != "comet" and loaded.kind == "comet":
            raise MbrError(f"it needs a reference, so it is no {name}; use it as comet, or try {CHECKPOINTS[name]}.")
        return (CometKiwi if loaded.kind == "cometkiwi" else Comet)(loaded, str(checkpoint), max_pair_length)


def _metricx(
    name: str,
    *,
    checkpoint: Place = CHECKPOINTS["metricx"],
    precision: str | None = None,
    max_pair_length: int | None = None,
    base_model: Place | None = None,
) -> Utility:
    from mbr_jax.checkpoints.metricx import load_metricx
    from mbr_jax.utilities.metricx import Metricx

    with located(f"checkpoint {checkpoint}"):
        loaded = load_metricx(checkpoint, resolve_precision(precision), base_model)
        utility = Metricx(loaded, str(checkpoint), max_pair_length)
    return utility if name == "metricx" else utility.without_reference()


LOADERS: dict[str, Callable[..., Utility]] = {
    **dict.fromkeys(("chrf", "chrf++"), _chrf),
    "sbleu": _sbleu,
    "ter": _ter,
    **dict.fromkeys(("yisi", "bertscore"), _matching),
    "bleurt": _bleurt,
    **dict.fromkeys(("comet", "comet-qe", "cometkiwi"), _comet),
    **dict.fromkeys(("metricx", "metricx-qe"), _metricx),
}
