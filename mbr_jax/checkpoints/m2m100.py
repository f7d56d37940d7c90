"""M2M100 (Fan et al., 2021) and NLLB (NLLB Team, 2022): one network, with two tokenizers."""

from pathlib import PurePath

from mbr_jax.checkpoints.bart_layout import bart_config, read_settings
from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.languages import codes_among
from mbr_jax.checkpoints.multilingual import LanguageTokens, load_multilingual
from mbr_jax.checkpoints.vocabulary import (
    FAIRSEQ_PIECES,
    added_tokens,
    optional_json,
    read_fairseq_pieces,
    read_numbered_pieces,
    read_subwords,
    tokenizer_class,
)
from mbr_jax.errors import MbrError, parsing
from mbr_jax.tokenizers.base import ListedTokenizer

M2M100_CODE = r"__(\w+)__"
NLLB_CODE = r"([a-z]{3}_[A-Z][a-z]{3})"
# The published files do not number these. They follow the last entry of vocab.json.
LANGUAGES = {
    "m2m100": """
        af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu
        hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt
        ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu
    """,
    "wmt21": "en ha is ja cs ru zh de",
}


def load_m2m100(folder: Folder, precision: str) -> TranslationCheckpoint:
    settings = read_settings(
        folder, activation_function="relu", scale_embedding=True, decoder_start_token_id=2, eos_token_id=2
    )
    config = bart_config(settings, precision, position_offset=2, sinusoid_endpoint=True)
    kind = tokenizer_class(folder)
    if "small100" in kind + PurePath(folder.name).name.lower():
        raise MbrError("SMaLL-100 puts its language tokens elsewhere, and is not supported; use M2M100 or NLLB.")
    # Without its vocab.json, an M2M100 must not pass for an NLLB, whose pieces are numbered otherwise.
    is_nllb = kind.startswith("nllb") or (folder.has("tokenizer.json") and not folder.has("vocab.json"))
    return load_multilingual(folder, settings, config, *(_read_nllb if is_nllb else _read_m2m100)(folder))


def _read_m2m100(folder: Folder) -> tuple[ListedTokenizer, LanguageTokens]:
    tokenizer = read_numbered_pieces(folder, FAIRSEQ_PIECES, "vocab.json")
    with parsing("tokenizer_config.json"):
        codes = LANGUAGES[optional_json(folder, "tokenizer_config.json").get("language_codes", "m2m100")].split()
    ids = {code: index for index, code in enumerate(codes, len(folder.json("vocab.json")))}
    return tokenizer, LanguageTokens(ids=codes_among(added_tokens(folder, special=True), M2M100_CODE) | ids)


def _read_nllb(folder: Folder) -> tuple[ListedTokenizer, LanguageTokens]:
    is_whole = folder.file("tokenizer.json", FAIRSEQ_PIECES).name == "tokenizer.json"
    tokenizer = read_subwords(folder, "tokenizer.json") if is_whole else read_fairseq_pieces(folder)
    ids = codes_among(added_tokens(folder, special=True) | tokenizer.vocabulary(), NLLB_CODE)
    is_legacy = bool(optional_json(folder, "tokenizer_config.json").get("legacy_behaviour"))
    return tokenizer, LanguageTokens(ids=ids, source_last=is_legacy)
