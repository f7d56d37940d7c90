"""T5, Flan-T5, mT5 and MADLAD-400, as transformers saves them."""

import functools
import re
from typing import Any

import numpy as np

from mbr_jax.checkpoints.base import Direction, Pair, TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.languages import codes_among, find_code, listed
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import added_tokens, check_fits, read_subwords
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.tokenizers.base import Tokenizer

ACTIVATIONS = {"relu": "relu", "gated-relu": "relu", "gelu": "gelu_erf", "gated-gelu": "gelu_tanh"}
# Copies of tied tables, and a bias that early conversions saved but no version reads.
IGNORED = r"(en|de)coder\.embed_tokens\.weight|decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_.*"
FLAN_LANGUAGES = {"de": "German", "fr": "French", "ro": "Romanian"}
MADLAD_TOKEN = r"<2([a-z]{2,3}(?:[_-]\w+)*)>"


def load_t5(folder: Folder, precision: str) -> TranslationCheckpoint:
    settings = folder.json("config.json")
    with parsing("config.json"):
        config = t5_config(settings, precision)
        prefixes = _prefixes(settings, folder.name)
    tokenizer = read_subwords(folder, "spiece.model", "tokenizer.json")
    # Words that were added in fine-tuning are not in the SentencePiece model.
    if None in map(tokenizer.id_of, added_tokens(folder, special=False)):
        tokenizer = read_subwords(folder, "tokenizer.json", "spiece.model")
    check_fits(tokenizer, config.vocab_size)
    tensors = read_weights(folder)
    # MADLAD-400 keeps its one table under the decoder's name.
    for copy in tensors.keys() & {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}:
        tensors.setdefault("shared.weight", tensors[copy])
    if _is_tied(settings) and "shared.weight" in tensors:
        tensors.setdefault("lm_head.weight", tensors["shared.weight"])
    targets = codes_among(tokenizer.vocabulary(), MADLAD_TOKEN)
    return TranslationCheckpoint(
        network=import_network(functools.partial(EncoderDecoder, config), t5_table(config), tensors, IGNORED),
        tokenizer=tokenizer,
        start_id=settings.get("decoder_start_token_id") or 0,
        end_id=int(np.ravel(settings.get("eos_token_id", 1))[0]),
        prefixes=prefixes,
        director=functools.partial(_direct_madlad, tokenizer, targets) if targets else None,
        language_ids=frozenset(targets.values()),
    )


def t5_config(settings: dict[str, Any], precision: str) -> TransformerConfig:
    is_mt5 = settings.get("model_type") == "mt5"
    feed_forward = settings.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu")
    if feed_forward not in ACTIVATIONS:
        raise MbrError(f"its feed_forward_proj is {feed_forward!r}; supported are {', '.join(ACTIVATIONS)}.")
    # transformers 5 marks every model as tied. It records a T5's scaling under a key of its own, and scales no mT5.
    scaled = settings.get("scale_decoder_outputs", _is_tied(settings))
    if is_mt5 and not str(settings.get("transformers_version")).startswith("4."):
        scaled = False
    return TransformerConfig(
        vocab_size=int(settings["vocab_size"]),
        width=int(settings["d_model"]),
        hidden_size=int(settings["d_ff"]),
        num_heads=int(settings["num_heads"]),
        head_size=int(settings["d_kv"]),
        num_layers=int(settings["num_layers"]),
        num_decoder_layers=int(settings.get("num_decoder_layers") or settings["num_layers"]),
        activation=ACTIVATIONS[feed_forward],  # type: ignore[arg-type]
        gated=feed_forward.startswith("gated"),
        use_bias=False,
        scale_queries=False,
        norm="rms",
        norm_epsilon=float(settings.get("layer_norm_epsilon", 1e-6)),
        positions="relative",
        max_positions=int(settings.get("n_positions", 512)),
        relative_buckets=int(settings.get("relative_attention_num_buckets", 32)),
        relative_max_distance=int(settings.get("relative_attention_max_distance", 128)),
        share_embeddings=True,
        logit_scale=settings["d_model"] ** -0.5 if scaled else 1.0,
        dtype=precision,
    )


def _is_tied(settings: dict[str, Any]) -> bool:
    return settings.get("tie_word_embeddings", settings.get("model_type") != "mt5")


def _direct_madlad(tokenizer: Tokenizer, targets: dict[str, int], pair: Pair | None, prefix: str | None) -> Direction:
    """It is told only the target, so any source language is accepted."""
    if prefix is not None:
        return Direction(codes=pair, prefix=prefix)
    if pair is None:
        raise MbrError(f"say what to translate, with --langs SOURCE-TARGET; its targets are {listed(targets)}.")
    target = find_code(pair[1], targets, "target")
    if targets[target] >= len(tokenizer):
        # A language that was added in fine-tuning is no piece, so as text it would be spelled out.
        return Direction(codes=(pair[0], target), before=(targets[target],))
    return Direction(codes=(pair[0], target), prefix=f"<2{target}> ")


def _prefixes(settings: dict[str, Any], name: str) -> dict[Pair, str]:
    prefixes = {}
    # Flan-T5 was tuned on both directions, but its configuration lists one or none.
    if re.search(r"flan[-_]t5", f"{name} {settings.get('_name_or_path')}", re.IGNORECASE):
        for code, language in FLAN_LANGUAGES.items():
            prefixes["en", code] = f"translate English to {language}: "
            prefixes[code, "en"] = f"translate {language} to English: "
    for task, parameters in (settings.get("task_specific_params") or {}).items():
        if match := re.fullmatch(r"translation_(\w+)_to_(\w+)", task):
            prefixes[match[1].lower(), match[2].lower()] = parameters.get("prefix", "")
    return prefixes


def t5_table(config: TransformerConfig) -> dict[str, str]:
    def attention(ours: str, theirs: str) -> dict[str, str]:
        return {f"{ours}.{name}": f"{theirs}.{name[0]}" for name in ("query", "key", "value", "out")}

    def stack(ours: str, blocks: str, theirs: str, last: int) -> dict[str, str]:
        layer = f"{theirs}.block.{{}}.layer"
        return {
            f"{ours}relative_bias.table": f"{theirs}.block.0.layer.0.SelfAttention.relative_attention_bias",
            f"{ours}norm": f"{theirs}.final_layer_norm",
            **attention(f"{blocks}.attention", f"{layer}.0.SelfAttention"),
            f"{blocks}.attention_norm": f"{layer}.0.layer_norm",
            f"{blocks}.feed_forward.up": f"{layer}.{last}.DenseReluDense.{'wi_0' if config.gated else 'wi'}",
            f"{blocks}.feed_forward.gate": f"{layer}.{last}.DenseReluDense.wi_1",
            f"{blocks}.feed_forward.down": f"{layer}.{last}.DenseReluDense.wo",
            f"{blocks}.feed_forward_norm": f"{layer}.{last}.layer_norm",
        }

    return {
        "encoder.embedding.tokens": "shared",
        **stack("encoder.", "encoder.blocks", "encoder", last=1),
        **stack("", "blocks.{}", "decoder", last=2),
        **attention("blocks.{}.source_attention", "decoder.block.{}.layer.1.EncDecAttention"),
        "blocks.{}.source_norm": "decoder.block.{}.layer.1.layer_norm",
        "output": "lm_head",
    }
