"""The models that we train: `config.json`, `spiece.model` and `model.safetensors`, under our own names."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.errors import MbrError, parsing
from mbr_jax.files.output import new_folder, replacing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.options import check_format, split_langs
from mbr_jax.tokenizers.sentencepiece import VOCABULARY, SentencePiece

MODEL_TYPE = "mbr_jax"
MODEL_FORMAT = 1
START_ID = 0


def describe(
    folder: str | os.PathLike[str], config: TransformerConfig, vocabulary: SentencePiece, langs: str | None
) -> None:
    """Writes what the weights do not tell, unless that would disown checkpoints. The folder may be a `gs://` one."""
    card = {"model_type": MODEL_TYPE, "model_format": MODEL_FORMAT, "langs": langs}
    text = json.dumps(card | {"vocabulary_sha256": vocabulary.digest, "network": config.settings}, indent=2) + "\n"
    path = epath.Path(folder)
    path.mkdir(parents=True, exist_ok=True)
    if (path / "config.json").exists() and json.loads((path / "config.json").read_text()) == json.loads(text):
        return
    if any(any(path.glob(pattern)) for pattern in ("checkpoint_*", "*.safetensors", "run.json")):
        raise MbrError("it holds a model with another network, vocabulary, direction or trainer; choose a new folder.")
    (path / VOCABULARY).write_bytes(vocabulary.model)
    (path / "config.json").write_text(text)


def description(folder: Folder) -> tuple[SentencePiece, dict[tuple[str, str], str]]:
    """The vocabulary and the prefixes that `describe` wrote."""
    card = folder.json("config.json")
    with parsing(VOCABULARY):
        vocabulary = SentencePiece(folder.file(VOCABULARY).read_bytes())
    with parsing("config.json"):
        check_format("model_format", card["model_format"], MODEL_FORMAT)
        if vocabulary.digest != card["vocabulary_sha256"]:
            raise MbrError(f"its {VOCABULARY} is not the vocabulary that it was trained with.")
        return vocabulary, {split_langs(card["langs"]): ""} if card["langs"] else {}


def save_native(
    folder: Path,
    config: TransformerConfig,
    vocabulary: SentencePiece,
    langs: str | None,
    weights: Mapping[str, np.ndarray],
    notes: dict[str, Any],
) -> None:
    save_weights(folder, lambda folder: describe(folder, config, vocabulary, langs), weights, notes)


def save_weights(
    folder: Path,
    write_rest: Callable[[Path], None],
    weights: Mapping[str, np.ndarray],
    notes: dict[str, Any],
    **tags: str,
) -> None:
    """Within a run only the weights change, so replacing that one file is enough."""
    with contextlib.ExitStack() as stack:
        if not folder.exists():
            folder = stack.enter_context(new_folder(folder))
            write_rest(folder)
        file = stack.enter_context(replacing(folder / "model.safetensors"))
        file.write(safetensors.numpy.save(dict(weights), {"training": json.dumps(notes), **tags}))


def load_native(
    folder: Folder, precision: str, tensors: Mapping[str, np.ndarray] | None = None
) -> TranslationCheckpoint:
    """`tensors` are the weights, if they are stored in another way."""
    vocabulary, prefixes = description(folder)
    tensors = read_weights(folder) if tensors is None else tensors
    with parsing("config.json"):
        config = TransformerConfig(**folder.json("config.json")["network"], dtype=precision)
        network = import_network(functools.partial(EncoderDecoder, config), None, tensors, flax=True)
    return TranslationCheckpoint(
        network=network, tokenizer=vocabulary, start_id=START_ID, end_id=vocabulary.end_id, prefixes=prefixes
    )
