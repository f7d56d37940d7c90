"""The configuration and tensor names that transformers gives BART, and reuses for mBART, M2M100 and Marian."""

import dataclasses
import functools
from typing import Any

import numpy as np

from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import optional_json
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder

ACTIVATIONS = {"relu": "relu", "gelu": "gelu_erf", "gelu_new": "gelu_tanh", "swish": "swish", "silu": "swish"}
SHARED, SOURCE, TARGET = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
HEAD = "lm_head.weight"
# Copies of tied tables, fairseq's version stamps, and tables of sinusoids, which we compute.
IGNORED = r"(shared|lm_head)\.weight|(en|de)coder\.(version|embed_tokens\.weight|embed_positions\.\w+)"
LEARNED_POSITIONS: dict[str, Any] = {
    "positions": "learned",
    "position_offset": 2,
    "embedding_norm": True,
    "share_positions": False,
}


def read_settings(folder: Folder, **defaults: Any) -> dict[str, Any]:
    """transformers has moved the special ids to the generation config, and leaves nulls where they were."""
    both = folder.json("config.json"), optional_json(folder, "generation_config.json")
    return defaults | {name: value for settings in both for name, value in settings.items() if value is not None}


def token_id(settings: dict[str, Any], name: str) -> int:
    with parsing("config.json"):
        return int(np.ravel(settings[f"{name}_token_id"])[0])


def bart_config(settings: dict[str, Any], precision: str, **family: Any) -> TransformerConfig:
    """`family` holds what transformers fixes in a model's code, whatever its configuration says."""
    with parsing("config.json"):
        activation = settings["activation_function"]
        if activation not in ACTIVATIONS:
            raise MbrError(f"its activation_function is {activation!r}; supported are {', '.join(ACTIVATIONS)}.")
        shared = bool(settings.get("share_encoder_decoder_embeddings", True))
        return TransformerConfig(
            vocab_size=int(settings["vocab_size"]),
            width=int(settings["d_model"]),
            hidden_size=int(settings["encoder_ffn_dim"]),
            num_heads=int(settings["encoder_attention_heads"]),
            head_size=int(settings["d_model"] // settings["encoder_attention_heads"]),
            num_layers=int(settings["encoder_layers"]),
            num_decoder_layers=int(settings["decoder_layers"]),
            decoder_vocab_size=None if shared else int(settings.get("decoder_vocab_size", settings["vocab_size"])),
            decoder_hidden_size=int(settings["decoder_ffn_dim"]),
            num_decoder_heads=int(settings["decoder_attention_heads"]),
            activation=ACTIVATIONS[activation],  # type: ignore[arg-type]
            norm_epsilon=1e-5,
            max_positions=int(settings.get("max_position_embeddings", 1024)),
            scale_embedding=bool(settings.get("scale_embedding")),
            share_embeddings=shared,
            tie_output=bool(settings.get("tie_word_embeddings", True)),
            dtype=precision,
            **family,
        )


def read_network(folder: Folder, config: TransformerConfig) -> EncoderDecoder:
    tensors = {name.removeprefix("model."): tensor for name, tensor in read_weights(folder).items()}

    def fill(name: str, *copies: str) -> None:
        if found := [copy for copy in copies if copy in tensors]:
            tensors[name] = tensors[found[0]]

    # Which copies of a tied table a file keeps depends on its format and its age.
    if not config.share_embeddings:
        fill(TARGET, TARGET, *[HEAD] * config.tie_output)
    elif config.tie_output:
        fill(SOURCE, SHARED, SOURCE, TARGET, HEAD)
    else:
        fill(SOURCE, SOURCE, SHARED, TARGET)
        # In transformers 5, untying the output layer also unties the two tables.
        if SOURCE in tensors and not np.array_equal(tensors[SOURCE], tensors.get(TARGET, tensors[SOURCE])):
            config = dataclasses.replace(config, share_embeddings=False)
    if (bias := tensors.pop("final_logits_bias", np.zeros(1))).any():
        tensors["final_logits.bias"], config = bias.ravel(), dataclasses.replace(config, output_bias=True)
    return import_network(functools.partial(EncoderDecoder, config), bart_table(), tensors, IGNORED)


def bart_table() -> dict[str, str]:
    def attention(ours: str, theirs: str) -> dict[str, str]:
        names = {"query": "q", "key": "k", "value": "v", "out": "out"}
        return {f"{ours}.{name}": f"{theirs}.{short}_proj" for name, short in names.items()}

    def stack(ours: str, blocks: str, theirs: str) -> dict[str, str]:
        layer = f"{theirs}.layers.{{}}"
        return {
            f"{ours}embedding.tokens": f"{theirs}.embed_tokens",
            f"{ours}embedding.positions": f"{theirs}.embed_positions",
            f"{ours}embedding.norm": f"{theirs}.layernorm_embedding",
            f"{ours}norm": f"{theirs}.layer_norm",
            **attention(f"{blocks}.attention", f"{layer}.self_attn"),
            f"{blocks}.attention_norm": f"{layer}.self_attn_layer_norm",
            f"{blocks}.feed_forward.up": f"{layer}.fc1",
            f"{blocks}.feed_forward.down": f"{layer}.fc2",
            f"{blocks}.feed_forward_norm": f"{layer}.final_layer_norm",
        }

    return {
        **stack("encoder.", "encoder.blocks", "encoder"),
        **stack("", "blocks.{}", "decoder"),
        **attention("blocks.{}.source_attention", "decoder.layers.{}.encoder_attn"),
        "blocks.{}.source_norm": "decoder.layers.{}.encoder_attn_layer_norm",
        "output": "lm_head",
        "output_bias": "final_logits",
    }
