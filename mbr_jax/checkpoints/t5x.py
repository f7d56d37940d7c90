"""T5X checkpoints: of t5x's stock T5, and of our own network trained through the adapter."""

import dataclasses
import functools
import os
import re
from pathlib import Path

import numpy as np

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.native import MODEL_TYPE, load_native
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.t5 import t5_config
from mbr_jax.checkpoints.t5x_storage import LEGACY, ORBAX, read_t5x
from mbr_jax.checkpoints.vocabulary import check_fits
from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.progress import logger
from mbr_jax.tokenizers.sentencepiece import VOCABULARY, SentencePiece

SPARE_ROWS = 512
"""T5 adds 100 sentinels to its vocabulary, and rounds its table up."""
STACKS = ("encoder", "decoder")
FEED_FORWARD = {("relu",): "relu", ("gelu", "linear"): "gated-gelu", ("relu", "linear"): "gated-relu"}


def find_t5x(folder: Folder) -> Folder | None:
    """The folder itself, or the latest `checkpoint_N` in it."""
    if not isinstance(folder.root, Path) or folder.has("model.safetensors", "pytorch_model.bin"):
        return None
    steps = [path for path in folder.root.glob("checkpoint_*") if re.fullmatch(r"checkpoint_\d+", path.name)]
    steps.sort(key=lambda path: -int(path.name.partition("_")[2]))
    candidates = (dataclasses.replace(folder, root=root) for root in (folder.root, *steps))
    return next((candidate for candidate in candidates if candidate.has(LEGACY, ORBAX)), None)


def load_t5x(folder: Folder, precision: str, vocabulary: str | os.PathLike[str] | None) -> TranslationCheckpoint:
    """The files that go with a checkpoint may be in its folder or in the one above, where t5x puts its own."""
    nearby = [folder, dataclasses.replace(folder, root=Path(str(folder.root)).resolve().parent)]
    tensors = read_t5x(folder)
    if "token_embedder.embedding" not in tensors:
        homes = [place for place in nearby if place.has("config.json")]
        if not homes or homes[0].json("config.json").get("model_type") != MODEL_TYPE:
            raise MbrError("it is not t5x's stock T5, and the config.json that our adapter writes is not beside it.")
        if vocabulary is not None:
            raise MbrError("it has its own vocabulary; drop --vocabulary.")
        return load_native(homes[0], precision, tensors)

    vocabulary = vocabulary or next((str(place.root) for place in nearby if place.has(VOCABULARY)), None)
    if vocabulary is None:
        raise MbrError(f"T5X stores no vocabulary; give it as --vocabulary FILE, or put it there as {VOCABULARY}.")
    with located(f"vocabulary {vocabulary}"):
        tokenizer = SentencePiece.read(vocabulary)
    gin = next((place.file("config.gin").read_text("utf-8") for place in nearby if place.has("config.gin")), "")
    network = stock_t5(tensors, precision, gin)
    check_fits(tokenizer, network.config.vocab_size)
    if len(tokenizer) < network.config.vocab_size - SPARE_ROWS:
        logger.warning(
            f"The network has {network.config.vocab_size:,} tokens and {vocabulary} only {len(tokenizer):,}; "
            "check that it is the vocabulary of the training."
        )
    return TranslationCheckpoint(network=network, tokenizer=tokenizer, start_id=0, end_id=tokenizer.end_id)


def stock_t5(tensors: dict[str, np.ndarray], precision: str, gin: str = "") -> EncoderDecoder:
    """`t5x.examples.t5.network`. Its shapes tell all but the activation, which is T5's unless `gin` names another."""
    with parsing("the checkpoint"):
        config = _config(tensors, precision, gin)
        for stack in STACKS:
            tensors[f"{stack}.relpos_bias.embedding"] = tensors.pop(f"{stack}.relpos_bias.rel_embedding").T
    tensors.setdefault("decoder.logits_dense.kernel", tensors["token_embedder.embedding"].T)
    return import_network(functools.partial(EncoderDecoder, config), _table(config), tensors, flax=True)


def _config(tensors: dict[str, np.ndarray], precision: str, gin: str) -> TransformerConfig:
    activations: tuple[str, ...] = ("gelu", "linear") if "encoder.layers_0.mlp.wi_1.kernel" in tensors else ("relu",)
    if named := re.search(r"^[^#\n]*\bmlp_activations\s*=[\s\\]*[(\[](.*?)[)\]]", gin, re.MULTILINE):
        activations = tuple(re.findall(r"\w+", named[1]))
    if activations not in FEED_FORWARD:
        raise MbrError(f"its mlp_activations are {activations}; supported are {', '.join(map(str, FEED_FORWARD))}.")
    layers = {
        stack: {name.split(".")[1] for name in tensors if name.startswith(f"{stack}.layers_")} for stack in STACKS
    }
    vocab_size, width = tensors["token_embedder.embedding"].shape
    heads, buckets = tensors["encoder.relpos_bias.rel_embedding"].shape
    settings = {
        "vocab_size": vocab_size,
        "d_model": width,
        "d_ff": len(tensors["encoder.layers_0.mlp.wo.kernel"]),
        "num_heads": heads,
        "d_kv": len(tensors["encoder.layers_0.attention.out.kernel"]) // heads,
        "num_layers": len(layers["encoder"]),
        "num_decoder_layers": len(layers["decoder"]),
        "feed_forward_proj": FEED_FORWARD[activations],
        "relative_attention_num_buckets": buckets,
        "tie_word_embeddings": "decoder.logits_dense.kernel" not in tensors,
    }
    return t5_config(settings, precision)


def _table(config: TransformerConfig) -> dict[str, str]:
    def attention(ours: str, theirs: str, norm: str) -> dict[str, str]:
        layer = f"{'encoder' if ours.startswith('encoder') else 'decoder'}.layers_{{}}"
        table = {f"{ours}.{name}": f"{layer}.{theirs}.{name}" for name in ("query", "key", "value", "out")}
        return table | {ours.replace("source_attention", "source") + "_norm": f"{layer}.{norm}_layer_norm"}

    def stack(ours: str, blocks: str, theirs: str) -> dict[str, str]:
        layer = f"{theirs}.layers_{{}}"
        return {
            f"{ours}relative_bias.table": f"{theirs}.relpos_bias",
            f"{ours}norm": f"{theirs}.{theirs}_norm",
            f"{blocks}.feed_forward.up": f"{layer}.mlp.{'wi_0' if config.gated else 'wi'}",
            f"{blocks}.feed_forward.gate": f"{layer}.mlp.wi_1",
            f"{blocks}.feed_forward.down": f"{layer}.mlp.wo",
            f"{blocks}.feed_forward_norm": f"{layer}.pre_mlp_layer_norm",
        }

    return {
        "encoder.embedding.tokens": "token_embedder",
        **stack("encoder.", "encoder.blocks", "encoder"),
        **attention("encoder.blocks.attention", "attention", "pre_attention"),
        **stack("", "blocks.{}", "decoder"),
        **attention("blocks.{}.attention", "self_attention", "pre_self_attention"),
        **attention("blocks.{}.source_attention", "encoder_decoder_attention", "pre_cross_attention"),
        "output": "decoder.logits_dense",
    }
