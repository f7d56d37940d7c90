"""BART (Lewis et al., 2020). It has no language tokens, so a language pair is only a label."""

from typing import Any

from mbr_jax.checkpoints.bart_layout import LEARNED_POSITIONS, bart_config, read_network, read_settings, token_id
from mbr_jax.checkpoints.base import Direction, TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.vocabulary import check_fits, read_byte_pairs, read_subwords, special_id
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.tokenizers.base import ListedTokenizer


def describe_bart(folder: Folder, precision: str) -> tuple[dict[str, Any], TransformerConfig, ListedTokenizer]:
    settings = read_settings(folder, activation_function="gelu", decoder_start_token_id=2, eos_token_id=2)
    config = bart_config(settings, precision, norm_first=False, **LEARNED_POSITIONS)
    is_whole = folder.file("tokenizer.json", "vocab.json").name == "tokenizer.json"
    tokenizer = read_subwords(folder, "tokenizer.json") if is_whole else read_byte_pairs(folder)
    # The summarisers have no row for the last token, <mask>, which no text produces.
    check_fits(tokenizer, config.vocab_size + (tokenizer.id_of("<mask>") == config.vocab_size))
    return settings, config, tokenizer


def load_bart(folder: Folder, precision: str) -> TranslationCheckpoint:
    settings, config, tokenizer = describe_bart(folder, precision)
    start, begin = token_id(settings, "decoder_start"), special_id(tokenizer, "<s>")
    if settings.get("force_bos_token_to_be_generated"):
        settings.setdefault("forced_bos_token_id", begin)
    opening = (start, token_id(settings, "forced_bos")) if "forced_bos_token_id" in settings else (start,)
    return TranslationCheckpoint(
        network=read_network(folder, config),
        tokenizer=tokenizer,
        start_id=start,
        end_id=token_id(settings, "eos"),
        director=lambda pair, prefix: Direction(codes=pair, prefix=prefix or "", before=(begin,), opening=opening),
    )
