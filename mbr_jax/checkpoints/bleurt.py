"""BLEURT checkpoints: official TensorFlow folders, their PyTorch ports, and the regressors of transformers."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from mbr_jax.checkpoints.bert import BUFFERS, bert_config, bert_name, bert_table, beyond, end_tokens, position_offset
from mbr_jax.checkpoints.bleurt_settings import Settings, official_settings, transformers_settings
from mbr_jax.checkpoints.folder import Folder, best_of_run
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import check_fits, special_id
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.regressor import Regressor
from mbr_jax.options import DEFAULT_BLEURT, check_range

TABLE = bert_table("encoder.") | {"pooler": "pooler.dense", "head.{}": "head.{}"}
# Applied in order before those of any BERT, these bring the names of every format to those of `TABLE`.
SPELLINGS = (
    (r"/", "."),
    (r"\.layer_(\d+)\.", r".layer.\1."),
    (r"\.kernel$", ".weight"),
    (r"_embeddings$", "_embeddings.weight"),
    (r"embedding_projection", "embedding_hidden_mapping_in"),
    (r"^classifier\.dense\.", "pooler.dense."),
    (r"^(classifier(\.out_proj)?|dense)\.", "head.0."),
    (r"^dense_(\d+)\.", r"head.\1."),
)
IGNORED = rf"global_step|{BUFFERS}"
NEW_HEAD_SCALE = 0.02

Tensors = dict[str, np.ndarray]


class Marks(NamedTuple):
    """The special tokens around the two texts of a pair."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BleurtCheckpoint:
    network: Regressor
    settings: Settings
    marks: Marks
    is_head_new: bool = False


def load_bleurt(
    folder: Folder, precision: str, *, max_length: int | None = None, gelu: str | None = None
) -> BleurtCheckpoint:
    """`max_length` and `gelu` override what the checkpoint implies."""
    settings, config, tensors = _read(folder, precision, max_length, gelu)
    if _head_sizes(tensors)[-1:] != (1,):
        remedy = f"train it with `mbr-jax metric finetune`, or try {DEFAULT_BLEURT}"
        raise MbrError(f"its network does not end in a single score, so it is no trained BLEURT; {remedy}.")
    return _assembled(settings, config, tensors, IGNORED)


def load_start(
    folder: Folder, outputs: int, *, layers: int | None = None, max_length: int | None = None, seed: int = 0
) -> BleurtCheckpoint:
    """An encoder or a BLEURT to train. Its head stays if that has as many `outputs` and sits on the same layer."""
    settings, config, tensors = _read(folder, "float32", max_length, None)
    check_range("layers", layers, 1, config.num_layers)
    layers, random = layers or config.num_layers, np.random.default_rng(seed)

    def dense(name: str, size: int) -> Tensors:
        weight = random.normal(0, NEW_HEAD_SCALE, (size, config.width)).astype(np.float32)
        return {f"{name}.weight": weight, f"{name}.bias": np.zeros(size, np.float32)}

    if is_head_new := layers < config.num_layers or _head_sizes(tensors)[-1:] != (outputs,):
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("head.")}
        tensors |= dense("head.0", outputs)
    tensors = dense("pooler.dense", config.width) | tensors
    start = _assembled(settings, dataclasses.replace(config, num_layers=layers), tensors, beyond(layers, config))
    return dataclasses.replace(start, is_head_new=is_head_new)


def _read(
    folder: Folder, precision: str, max_length: int | None, gelu: str | None
) -> tuple[Settings, TransformerConfig, Tensors]:
    folder = best_of_run(folder)
    official = folder.file("bleurt_config.json", "config.json").name == "bleurt_config.json"
    with parsing("its configuration"):
        settings = (official_settings if official else transformers_settings)(folder)
        config = _config(settings.network, precision, gelu)
    settings = settings if max_length is None else dataclasses.replace(settings, max_length=max_length)
    check_range("max_pair_length", settings.max_length, 5, config.max_positions)
    check_fits(settings.tokenizer, config.vocab_size)
    # A RoBERTa classifier's own dense layer comes last, and so wins over a pooler that it does not use.
    stored = sorted(_read_tensors(folder, official).items(), key=lambda item: item[0].startswith("classifier"))
    return settings, config, {_respelled(name): t.T if name.endswith("/kernel") else t for name, t in stored}


def _assembled(settings: Settings, config: TransformerConfig, tensors: Tensors, ignored: str) -> BleurtCheckpoint:
    tokens = end_tokens(settings.tokenizer, settings.network["model_type"])
    first, last = (special_id(settings.tokenizer, token) for token in tokens)
    build = functools.partial(Regressor, config, head_sizes=_head_sizes(tensors))
    return BleurtCheckpoint(
        network=import_network(build, TABLE, tensors, ignored),
        settings=settings,
        marks=Marks((first,), (last,) * (1 if tokens[0] == "[CLS]" else 2), (last,)),
    )


def _head_sizes(tensors: Tensors) -> tuple[int, ...]:
    weights = (tensors[name] for name in sorted(tensors) if re.fullmatch(r"head\.\d\.weight", name))
    return tuple(len(weight) for weight in weights if weight.ndim == 2)


def _read_tensors(folder: Folder, official: bool) -> Tensors:
    if not official:
        return read_weights(folder)
    from mbr_jax.checkpoints.tensorflow import read_bundle

    return read_bundle(folder, "variables/variables")


def _respelled(name: str) -> str:
    for pattern, replacement in SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return bert_name(name)


def _config(network: dict[str, Any], precision: str, gelu: str | None) -> TransformerConfig:
    config, offset = bert_config(network, precision), position_offset(network)
    config = dataclasses.replace(config, position_offset=offset, max_positions=config.max_positions - offset)
    if gelu and config.activation == "relu":
        raise MbrError("it has no GELU; drop that option.")
    # By "gelu" the official code means the tanh form, and the ports' weights were trained with it.
    if gelu is None and config.activation == "gelu_erf" and network["model_type"] == "bleurt":
        gelu = "tanh"
    return dataclasses.replace(config, activation=f"gelu_{gelu}") if gelu else config  # type: ignore[arg-type]
