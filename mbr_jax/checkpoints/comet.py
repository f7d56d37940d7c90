"""COMET checkpoints: `hparams.yaml` and a Lightning file. The tokenizer is that of the encoder they started from."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jaxtyping import Float

from mbr_jax.checkpoints.bert import BUFFERS, Bert, bert_name, bert_table, describe_bert
from mbr_jax.checkpoints.folder import CONFIG, TOKENIZER, Folder, find_base, find_folder
from mbr_jax.checkpoints.pytorch import read_lightning
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.nn.comet import HEAD_ACTIVATIONS, CometConfig, CometNetwork
from mbr_jax.options import check_choice

SETTINGS, WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
KINDS = {"regression_metric": "comet", "referenceless_regression_metric": "comet-qe", "unified_metric": "cometkiwi"}
# The features of the head's first layer, in their published order, by the part of `Estimator` that reads them.
FEATURES = {
    "comet": {"hypothesis": 1, "reference": 1, "with_reference": 2, "with_source": 2},
    "comet-qe": {"hypothesis": 1, "reference": 1, "with_reference": 2},
    "cometkiwi": {"hypothesis": 1},
}
IGNORED = rf"{BUFFERS}|(pooler|hidden2tag|layerwise_attention|estimator\.ff\.0)\..*"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CometCheckpoint:
    kind: str
    network: CometNetwork
    bert: Bert


def load_comet(
    checkpoint: str | os.PathLike[str], precision: str, base_model: str | os.PathLike[str] | None = None
) -> CometCheckpoint:
    """`checkpoint` may also be the weights file, which is what COMET's own `download_model` returns."""
    path = Path(checkpoint).expanduser()
    weights = WEIGHTS
    if path.suffix == ".ckpt" and path.is_file():
        checkpoint, weights = path.absolute().parents[1], f"{path.absolute().parent.name}/{path.name}"
    folder = find_folder(checkpoint, ((SETTINGS,), (WEIGHTS,)))
    with parsing(SETTINGS):
        settings = dict(yaml.safe_load(folder.file(SETTINGS).read_text("utf-8-sig")))
        kind = _kind(settings)
        base_name = base_model or str(settings["pretrained_model"])
    with located(f"its encoder {base_name} (--base-model names another copy)"):
        bert = describe_bert(find_base(folder, str(base_name), base_model, (CONFIG, TOKENIZER)), precision)
    return CometCheckpoint(kind=kind, network=_network(folder, weights, settings, kind, bert), bert=bert)


def _kind(settings: dict[str, Any]) -> str:
    check_choice("class_identifier", settings["class_identifier"], KINDS)
    kind = KINDS[settings["class_identifier"]]
    if kind == "cometkiwi" and settings["input_segments"] != ["mt", "src"]:
        raise MbrError("it is a UniTE model, which reads a reference; of its class, only CometKiwi is supported.")
    return kind


def _network(folder: Folder, weights: str, settings: dict[str, Any], kind: str, bert: Bert) -> CometNetwork:
    with parsing(SETTINGS):
        layer = settings.get("sent_layer" if kind == "cometkiwi" else "layer", "mix")
        config = _config(settings, kind, bert, mixed=layer == "mix")
    with parsing(weights):
        tensors = {bert_name(name): tensor for name, tensor in read_lightning(folder.file(weights)).items()}
        # CometKiwi's settings say sparsemax, but it was trained when that option did not reach the mix.
        sparse = kind != "cometkiwi" and settings.get("layer_transformation") == "sparsemax"
        tensors["mix.weight"] = _mix(tensors, bert.config.num_layers + 1, layer, sparse)[None]
        ends = np.cumsum(list(FEATURES[kind].values())) * bert.config.width
        parts = np.split(tensors["estimator.ff.0.weight"], ends[:-1], axis=1)
        tensors |= {f"{name}.weight": part for name, part in zip(FEATURES[kind], parts, strict=True)}
        tensors["hypothesis.bias"] = tensors["estimator.ff.0.bias"]
        for number in range(len(config.head_sizes)):
            for leaf in ("weight", "bias"):
                tensors[f"layers.{number}.{leaf}"] = tensors.pop(f"estimator.ff.{3 * number + 3}.{leaf}")
    table = bert_table("tokens.encoder.") | {"tokens.mix": "mix", "head.layers.{}": "layers.{}"}
    table |= {f"head.{name}": name for name in FEATURES[kind]}
    build = functools.partial(CometNetwork, config, pairwise=kind != "cometkiwi", reads_source=kind == "comet")
    return import_network(build, table, tensors, IGNORED)


def _config(settings: dict[str, Any], kind: str, bert: Bert, *, mixed: bool) -> CometConfig:
    """A key that is absent has the value that COMET 1 always used."""
    pool = "cls" if kind == "cometkiwi" else settings.get("pool", "avg")
    check_choice("pool", pool, ("avg", "cls"))
    activation, final = settings.get("activations", "Tanh").lower(), settings.get("final_activation")
    for name in (activation, final or activation):
        check_choice("activation", name.lower(), HEAD_ACTIVATIONS)
    return CometConfig(
        encoder=bert.config,
        padding_id=bert.padding_id,
        standardise=mixed and bool(settings.get("layer_norm", True)),
        average=pool == "avg",
        head_sizes=tuple(map(int, settings["hidden_sizes"])),
        activation=activation,
        final_activation=final and final.lower(),
    )


def _mix(tensors: dict[str, np.ndarray], count: int, layer: str | int, sparse: bool) -> Float[np.ndarray, " L"]:
    if layer != "mix":
        return np.eye(count)[int(layer)]
    scalars = np.array([tensors[f"layerwise_attention.scalar_parameters.{k}"].item() for k in range(count)])
    if sparse:
        # Sparsemax (Martins and Astudillo, 2016) cuts at the level above which the scalars add up to 1.
        levels = (np.cumsum(np.sort(scalars)[::-1]) - 1) / np.arange(1, count + 1)
        shares = np.maximum(scalars - levels.max(), 0)
    else:
        shares = np.exp(scalars - np.logaddexp.reduce(scalars))
    return shares * tensors["layerwise_attention.gamma"].item()
