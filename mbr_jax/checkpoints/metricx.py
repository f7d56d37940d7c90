"""MetricX-24 checkpoints: an mT5 as transformers saves it, without its tokenizer."""

import dataclasses
import functools
import os
import re

from mbr_jax.checkpoints import t5
from mbr_jax.checkpoints.folder import CONFIG, TOKENIZER, WEIGHTS, find_base, find_folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import check_fits, read_subwords
from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.nn.first_logit import FirstLogit
from mbr_jax.tokenizers.base import Tokenizer

BASE_MODEL = "google/mt5-xl"
SCORE_ID = 250_089
IGNORED = rf"{t5.IGNORED}|decoder\.block\.0\.layer\.0\.SelfAttention\.relative_.*"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetricxCheckpoint:
    network: FirstLogit
    tokenizer: Tokenizer


def load_metricx(
    checkpoint: str | os.PathLike[str], precision: str, base_model: str | os.PathLike[str] | None = None
) -> MetricxCheckpoint:
    if re.search(r"metricx[-_]?(23|25)", str(checkpoint), re.IGNORECASE):
        raise MbrError("by its name it is another version than MetricX-24, and those lay out their input differently.")
    folder = find_folder(checkpoint, (CONFIG, WEIGHTS))
    settings = folder.json("config.json")
    if settings.get("model_type") != "mt5" or settings.get("vocab_size", 0) <= SCORE_ID:
        raise MbrError("it is not an mT5 with its full vocabulary, as MetricX is.")
    with parsing("config.json"):
        config = t5.t5_config(settings, precision)
    with located(f"its tokenizer {base_model or BASE_MODEL} (--base-model names another copy)"):
        base = find_base(folder, BASE_MODEL, base_model, (TOKENIZER,))
        tokenizer = read_subwords(base, "spiece.model", "tokenizer.json")
    check_fits(tokenizer, config.vocab_size)

    tensors = read_weights(folder)
    with parsing("its weights file"):
        tied = settings.get("tie_word_embeddings") and "lm_head.weight" not in tensors
        tensors["lm_head.weight"] = tensors["shared.weight" if tied else "lm_head.weight"][
            SCORE_ID : SCORE_ID + 1
        ].copy()
    table = {ours.replace("blocks.{}", "blocks"): theirs for ours, theirs in t5.t5_table(config).items()}
    network = import_network(functools.partial(FirstLogit, config), table, tensors, IGNORED)
    return MetricxCheckpoint(network=network, tokenizer=tokenizer)
