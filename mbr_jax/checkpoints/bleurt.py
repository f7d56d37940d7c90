"""BLEURT checkpoints: official TensorFlow folders, their PyTorch ports, and BERT or RemBERT regressors."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from mbr_jax.checkpoints.bert import BUFFERS, bert_config, bert_name, bert_table
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import check_fits, optional_json, read_subwords, read_wordpiece, special_id
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.regressor import Regressor
from mbr_jax.options import DEFAULT_BLEURT, check_range
from mbr_jax.tokenizers.base import Tokenizer

TABLE = bert_table("encoder.") | {"pooler": "pooler.dense", "head.{}": "head.{}"}
# Applied in order before those of any BERT, these bring the names of every format to those of `TABLE`.
SPELLINGS = (
    (r"/", "."),
    (r"\.layer_(\d+)\.", r".layer.\1."),
    (r"\.kernel$", ".weight"),
    (r"_embeddings$", "_embeddings.weight"),
    (r"embedding_projection", "embedding_hidden_mapping_in"),
    (r"^(classifier|dense)\.", "head.0."),
    (r"^dense_(\d+)\.", r"head.\1."),
)
IGNORED = rf"global_step|{BUFFERS}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BleurtCheckpoint:
    network: Regressor
    tokenizer: Tokenizer
    cls_id: int
    sep_id: int
    max_length: int


def load_bleurt(
    folder: Folder, precision: str, *, max_length: int | None = None, gelu: str | None = None
) -> BleurtCheckpoint:
    """`max_length` and `gelu` override what the checkpoint implies."""
    official = folder.file("bleurt_config.json", "config.json").name == "bleurt_config.json"
    with parsing("its configuration"):
        settings, tokenizer, own_length = (_official_settings if official else _transformers_settings)(folder)
        config = _config(settings, precision, gelu)
    max_length = own_length if max_length is None else max_length
    check_range("max_pair_length", max_length, 5, config.max_positions)
    check_fits(tokenizer, config.vocab_size)

    tensors = {
        _respelled(name): tensor.T if name.endswith("/kernel") else tensor
        for name, tensor in _read_tensors(folder, official).items()
    }
    head = [tensors[name] for name in sorted(tensors) if re.fullmatch(r"head\.\d\.weight", name)]
    if not head or head[-1].shape[:-1] != (1,):
        raise MbrError(f"its network does not end in a single score, so it is no trained BLEURT; try {DEFAULT_BLEURT}.")
    build = functools.partial(Regressor, config, head_sizes=tuple(len(layer) for layer in head[:-1]))
    return BleurtCheckpoint(
        network=import_network(build, TABLE, tensors, IGNORED),
        tokenizer=tokenizer,
        cls_id=special_id(tokenizer, "[CLS]"),
        sep_id=special_id(tokenizer, "[SEP]"),
        max_length=max_length,
    )


def _read_tensors(folder: Folder, official: bool) -> dict[str, np.ndarray]:
    if not official:
        return read_weights(folder)
    from mbr_jax.checkpoints.tensorflow import read_bundle

    return read_bundle(folder, "variables/variables")


def _respelled(name: str) -> str:
    for pattern, replacement in SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return bert_name(name)


def _official_settings(folder: Folder) -> tuple[dict[str, Any], Tokenizer, int]:
    bleurt = folder.json("bleurt_config.json")
    tokenizer: Tokenizer
    if bleurt.get("vocab_file") and bleurt.get("do_lower_case") is not None:
        tokenizer = read_wordpiece(folder, bleurt["vocab_file"], lowercase=bleurt["do_lower_case"])
    else:
        tokenizer = read_subwords(folder, f"{bleurt['sp_model']}.model")
    return (folder.json(bleurt["bert_config_file"]) | {"model_type": "bleurt"}, tokenizer, bleurt["max_seq_length"])


def _transformers_settings(folder: Folder) -> tuple[dict[str, Any], Tokenizer, int]:
    settings = folder.json("config.json")
    kind = settings.get("model_type")
    if kind not in ("bleurt", "bert", "rembert"):
        raise MbrError(f"its model type is {kind!r}, not bleurt, bert or rembert; try {DEFAULT_BLEURT}.")
    options = optional_json(folder, "tokenizer_config.json")
    wordpiece = kind != "rembert" and not folder.has("spm.model", "sentencepiece.model")
    tokenizer: Tokenizer
    if wordpiece:
        lowercase, strip = options.get("do_lower_case", True), options.get("strip_accents")
        tokenizer = read_wordpiece(folder, "vocab.txt", "tokenizer.json", lowercase=lowercase, strip_accents=strip)
    else:
        tokenizer = read_subwords(folder, "spm.model", "sentencepiece.model", "tokenizer.json")

    # The ports record their length limit only in their name. Failing that, a WordPiece BLEURT gets the
    # official default: a pair cut too early is reported, one longer than any seen in training is not.
    positions = int(settings["max_position_embeddings"])
    names = f"{Path(folder.name).resolve().name} {folder.name} {settings.get('_name_or_path')}"
    if named := re.search(r"bleurt[\w-]*?[-_](128|512)(?!\d)", names, re.IGNORECASE):
        return settings, tokenizer, min(int(named[1]), positions)
    if options.get("model_max_length", np.inf) <= positions:
        return settings, tokenizer, int(options["model_max_length"])
    return settings, tokenizer, min(128, positions) if kind == "bleurt" and wordpiece else positions


def _config(settings: dict[str, Any], precision: str, gelu: str | None) -> TransformerConfig:
    config = bert_config(settings, precision)
    if gelu and config.activation == "relu":
        raise MbrError("it has no GELU; drop that option.")
    # By "gelu" the official code means the tanh form, and the ports' weights were trained with it.
    if gelu is None and config.activation == "gelu_erf" and settings["model_type"] == "bleurt":
        gelu = "tanh"
    return dataclasses.replace(config, activation=f"gelu_{gelu}") if gelu else config  # type: ignore[arg-type]
