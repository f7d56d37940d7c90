"""Utilities by name. Each is imported when asked for, so that chrF never waits for Flax."""

import os
from typing import Any

from mbr_jax.devices import resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.options import DEFAULT_BLEURT, DEFAULT_UTILITY, UTILITIES, check_choice, check_switch, split_langs
from mbr_jax.utilities.base import Utility

SUPPORTED = {
    "chrf": {"lowercase"},
    "chrf++": {"lowercase"},
    "sbleu": {"lowercase", "tokenize"},
    "bleurt": {"checkpoint", "precision", "max_pair_length", "gelu"},
}


def load_utility(
    name: str = DEFAULT_UTILITY,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    precision: str | None = None,
    langs: str | None = None,
    tokenize: str | None = None,
    lowercase: bool | None = None,
    max_pair_length: int | None = None,
    gelu: str | None = None,
) -> Utility:
    """Sets up a utility. An option that it does not support is an error.

    Args:
        name: `chrf`, `chrf++`, `sbleu` or `bleurt`.
        checkpoint: BLEURT's folder, zip archive or hub id. By default BLEURT-20.
        precision: `float32` or `bfloat16`. By default the first on CPU and the second on accelerators.
        langs: The language pair, such as `en-zh`. It picks the tokenizer of `sbleu`.
        tokenize: A sacrebleu tokenizer for `sbleu`, instead of the language's.
        lowercase: Makes an n-gram utility ignore case.
        max_pair_length: The tokens of a BLEURT pair, instead of the checkpoint's limit.
        gelu: `tanh` (the official BLEURT) or `erf` (its PyTorch ports), instead of the checkpoint's.
    """
    check_choice("utility", name, UTILITIES)
    check_switch("lowercase", lowercase)
    if langs is not None:
        split_langs(langs)
    options: dict[str, Any] = {
        "checkpoint": checkpoint,
        "precision": None if precision == "float32" else precision,
        "tokenize": tokenize,
        "lowercase": lowercase or None,
        "max_pair_length": max_pair_length,
        "gelu": gelu,
    }
    for option, value in options.items():
        if value is not None and option not in SUPPORTED[name]:
            takers = " or ".join(other for other, supported in SUPPORTED.items() if option in supported)
            raise MbrError(f"{name} does not support {option}={value!r}; drop it, or use the utility {takers}.")

    if name == "bleurt":
        return _bleurt(DEFAULT_BLEURT if checkpoint is None else checkpoint, precision, max_pair_length, gelu)
    if name == "sbleu":
        from mbr_jax.utilities.sbleu import SentenceBleu

        return SentenceBleu(langs=langs, tokenize=tokenize, lowercase=bool(lowercase))
    from mbr_jax.utilities.chrf import Chrf

    return Chrf(word_order=name.count("+"), lowercase=bool(lowercase))


def _bleurt(
    checkpoint: str | os.PathLike[str], precision: str | None, max_length: int | None, gelu: str | None
) -> Utility:
    from mbr_jax.checkpoints.bleurt import load_bleurt
    from mbr_jax.checkpoints.folder import find_folder
    from mbr_jax.utilities.bleurt import Bleurt

    precision = resolve_precision(precision)
    if gelu is not None:
        check_choice("gelu", gelu, ("tanh", "erf"))
    with located(f"checkpoint {checkpoint}"):
        folder = find_folder(checkpoint)
        return Bleurt(load_bleurt(folder, precision, max_length=max_length, gelu=gelu), folder.name)
