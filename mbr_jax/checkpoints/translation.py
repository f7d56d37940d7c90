"""Tells the kinds of translation checkpoint apart."""

import os
from collections.abc import Callable

from mbr_jax.checkpoints.bart import load_bart
from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder, best_of_run, find_folder
from mbr_jax.checkpoints.m2m100 import load_m2m100
from mbr_jax.checkpoints.marian import load_marian
from mbr_jax.checkpoints.mbart import load_mbart
from mbr_jax.checkpoints.native import MODEL_TYPE, load_native
from mbr_jax.checkpoints.t5 import load_t5
from mbr_jax.checkpoints.t5x import find_t5x, load_t5x
from mbr_jax.errors import MbrError, located

LOADERS: dict[str, Callable[[Folder, str], TranslationCheckpoint]] = {
    "t5": load_t5,
    "mt5": load_t5,
    "marian": load_marian,
    "m2m_100": load_m2m100,
    "mbart": load_mbart,
    "bart": load_bart,
    MODEL_TYPE: load_native,
}


def load_checkpoint(
    name: str | os.PathLike[str], precision: str, vocabulary: str | os.PathLike[str] | None = None
) -> TranslationCheckpoint:
    with located(f"model {name}"):
        folder = find_folder(name)
        if step := find_t5x(folder):
            if folder.has("run.json"):
                raise MbrError(f"it holds two models; name {folder.root}/model or {step.root}.")
            return load_t5x(step, precision, vocabulary)
        if vocabulary is not None:
            raise MbrError("it has its own vocabulary; --vocabulary is for T5X checkpoints.")
        folder = best_of_run(folder)
        kind = folder.json("config.json").get("model_type")
        if str(kind) not in LOADERS:
            raise MbrError(
                f"its model type is {kind!r}; translation needs a T5, mT5, MADLAD-400, Marian, M2M100, NLLB, mBART or "
                "BART checkpoint, such as google-t5/t5-small, or a model from `mbr-jax train` or t5x."
            )
        return LOADERS[str(kind)](folder, precision)
