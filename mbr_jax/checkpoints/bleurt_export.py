"""Saves a BLEURT that we have trained as a sequence classifier of transformers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mbr_jax.checkpoints.bert import ROBERTAS, bert_table
from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.checkpoints.bleurt_settings import BLEURT_FORMAT
from mbr_jax.checkpoints.native import save_weights
from mbr_jax.checkpoints.rename import export_weights

CLASSES = {"bert": "Bert", "rembert": "RemBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
HIDDEN_ACTS = {"gelu_erf": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "relu": "relu"}
OUTDATED = ("_name_or_path", "auto_map", "label2id", "num_labels", "_num_labels", "dtype", "torch_dtype")


def save_bleurt(
    folder: Path, start: BleurtCheckpoint, weights: Mapping[str, np.ndarray], notes: dict[str, Any]
) -> None:
    """`weights` replace those of `start`."""
    card = _card(start)
    is_roberta = card["model_type"] in ROBERTAS
    prefix = "roberta" if is_roberta else card["model_type"]
    table = {ours: f"{prefix}.{theirs}" for ours, theirs in bert_table("encoder.").items()}
    table["pooler"] = "classifier.dense" if is_roberta else f"{prefix}.pooler.dense"
    table["head.{}"] = (
        "head.{}" if start.network.head_sizes[1:] else "classifier.out_proj" if is_roberta else "classifier"
    )

    def describe(folder: Path) -> None:
        settings = start.settings
        for name, file in settings.tokenizer_files.items():
            (folder / ("sentencepiece.model" if name == "spm.model" else name)).write_bytes(file.read_bytes())
        options = _standard(settings.tokenizer_options) | {"model_max_length": settings.max_length}
        for name, content in (("config.json", card), ("tokenizer_config.json", options)):
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    save_weights(folder, describe, export_weights(weights, table), notes, format="pt")


def _standard(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the tokenizer classes of the ports, which transformers does not have."""
    is_port = str(settings.get("tokenizer_class")).startswith("Bleurt")
    return {name: value for name, value in settings.items() if not (is_port and name == "tokenizer_class")}


def _card(start: BleurtCheckpoint) -> dict[str, Any]:
    config, outputs = start.network.encoder.config, start.network.head_sizes[-1]
    card = {name: value for name, value in _standard(start.settings.network).items() if name not in OUTDATED}
    if card["model_type"] == "bleurt":
        card["model_type"] = "rembert" if config.embedding_size else "bert"
    if config.embedding_size:
        card["input_embedding_size"] = config.embedding_size
    return card | {
        "bleurt_format": BLEURT_FORMAT,
        "architectures": [f"{CLASSES[card['model_type']]}ForSequenceClassification"],
        "num_hidden_layers": config.num_layers,
        "hidden_act": HIDDEN_ACTS[config.activation],
        "layer_norm_eps": config.norm_epsilon,
        "id2label": {str(index): f"LABEL_{index}" for index in range(outputs)},
        "problem_type": "regression",
    }
