"""All of a BLEURT checkpoint but its weights, in the terms of transformers whichever format it has."""

import dataclasses
import re
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numpy as np

from mbr_jax.checkpoints import vocabulary
from mbr_jax.checkpoints.bert import ROBERTAS, position_offset
from mbr_jax.checkpoints.folder import TOKENIZER, Folder
from mbr_jax.errors import MbrError
from mbr_jax.options import DEFAULT_BLEURT, check_format
from mbr_jax.tokenizers.base import Tokenizer

BLEURT_FORMAT = 1
KINDS = ("bleurt", "bert", "rembert", *ROBERTAS)
PIECES = ("spm.model", "sentencepiece.model")
TOKENIZER_FILES = (*" ".join(TOKENIZER).split(), "added_tokens.json", "special_tokens_map.json")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    network: dict[str, Any]
    """As in `config.json`."""
    tokenizer: Tokenizer
    tokenizer_options: dict[str, Any]
    tokenizer_files: dict[str, Traversable]
    """By the names under which `transformers_settings` would make the same tokenizer of them."""
    max_length: int


def official_settings(folder: Folder) -> Settings:
    bleurt = folder.json("bleurt_config.json")
    tokenizer: Tokenizer
    if bleurt.get("vocab_file") and bleurt.get("do_lower_case") is not None:
        name, file, options = "vocab.txt", bleurt["vocab_file"], {"do_lower_case": bleurt["do_lower_case"]}
        tokenizer = vocabulary.read_wordpiece(folder, file, lowercase=bleurt["do_lower_case"])
    else:
        name, file, options = "sentencepiece.model", f"{bleurt['sp_model']}.model", {}
        tokenizer = vocabulary.read_subwords(folder, file)
    return Settings(
        network=folder.json(bleurt["bert_config_file"]) | {"model_type": "bleurt"},
        tokenizer=tokenizer,
        tokenizer_options=options,
        tokenizer_files={name: folder.file(file)},
        max_length=bleurt["max_seq_length"],
    )


def transformers_settings(folder: Folder) -> Settings:
    network = folder.json("config.json")
    if (kind := network.get("model_type")) not in KINDS:
        raise MbrError(f"its model type is {kind!r}, not {', '.join(KINDS)}; try {DEFAULT_BLEURT}.")
    check_format("bleurt_format", network.get("bleurt_format", BLEURT_FORMAT), BLEURT_FORMAT)
    options = vocabulary.optional_json(folder, "tokenizer_config.json")
    wordpiece = _has_wordpiece(folder, kind)
    tokenizer: Tokenizer
    if wordpiece:
        casing = {"lowercase": options.get("do_lower_case", True), "strip_accents": options.get("strip_accents")}
        tokenizer = vocabulary.read_wordpiece(folder, "vocab.txt", "tokenizer.json", **casing)
    else:
        tokenizer = vocabulary.read_first(folder, *PIECES, "tokenizer.json", vocabulary.FAIRSEQ_PIECES, "vocab.json")
    return Settings(
        network=network,
        tokenizer=tokenizer,
        tokenizer_options=options,
        tokenizer_files={name: folder.file(name) for name in TOKENIZER_FILES if folder.has(name)},
        max_length=_length_limit(folder, network, options, wordpiece),
    )


def _has_wordpiece(folder: Folder, kind: str) -> bool:
    if kind in ROBERTAS or folder.has(*PIECES, vocabulary.FAIRSEQ_PIECES):
        return False
    if folder.has("vocab.txt") or not folder.has("tokenizer.json"):
        return kind != "rembert" or folder.has("vocab.txt")
    return folder.json("tokenizer.json")["model"].get("continuing_subword_prefix") == "##"


def _length_limit(folder: Folder, network: dict[str, Any], options: dict[str, Any], wordpiece: bool) -> int:
    """The ports record it only in their name.

    Failing that, a WordPiece BLEURT gets the official default: a pair cut too early is reported, one longer than any
    seen in training is not.
    """
    positions = int(network["max_position_embeddings"]) - position_offset(network)
    names = f"{Path(folder.name).resolve().name} {folder.name} {network.get('_name_or_path')}"
    named = re.search(r"bleurt[\w-]*?[-_](128|512)(?!\d)", names, re.IGNORECASE)
    if named and "bleurt_format" not in network:
        return min(int(named[1]), positions)
    if options.get("model_max_length", np.inf) <= positions:
        return int(options["model_max_length"])
    return min(128, positions) if network["model_type"] == "bleurt" and wordpiece else positions
