"""Tells the kinds of translation checkpoint apart."""

import dataclasses
import os

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.checkpoints.native import MODEL_TYPE, load_native
from mbr_jax.checkpoints.t5 import load_t5
from mbr_jax.checkpoints.t5x import find_t5x, load_t5x
from mbr_jax.errors import MbrError, located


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
        if folder.has("run.json"):
            folder = dataclasses.replace(folder, root=folder.root / "model")
            if not folder.has("config.json"):
                raise MbrError("this run has not reached its first checkpoint yet.")
        kind = folder.json("config.json").get("model_type")
        if kind not in ("t5", MODEL_TYPE):
            raise MbrError(
                f"its model type is {kind!r}; translation needs a T5 or Flan-T5 checkpoint, such as "
                "google-t5/t5-small, or a model from `mbr-jax train` or t5x."
            )
        return (load_t5 if kind == "t5" else load_native)(folder, precision)
