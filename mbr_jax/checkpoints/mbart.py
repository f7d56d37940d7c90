"""mBART (Liu et al., 2020) and mBART-50 (Tang et al., 2020): one network, with the language tokens in other places."""

from pathlib import PurePath

from mbr_jax.checkpoints.bart_layout import LEARNED_POSITIONS, bart_config, read_settings
from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.languages import codes_among
from mbr_jax.checkpoints.multilingual import LanguageTokens, load_multilingual
from mbr_jax.checkpoints.vocabulary import (
    FAIRSEQ_PIECES,
    added_tokens,
    read_fairseq_pieces,
    read_subwords,
    tokenizer_class,
)
from mbr_jax.tokenizers.base import ListedTokenizer

CODE = r"([a-z]{2,3}_[A-Z]{2})"
# The published files do not number these. They follow the last piece, and mBART has the first 25.
LANGUAGES = """
    ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX
    ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN
    pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
# Sources and targets, where only its name tells that a model does not take all.
TRAINED_FOR = {
    "mbart-large-en-ro": (["en_XX"], ["ro_RO"]),
    "mbart-large-50-one-to-many-mmt": (["en_XX"], []),
    "mbart-large-50-many-to-one-mmt": ([], ["en_XX"]),
}


def load_mbart(folder: Folder, precision: str) -> TranslationCheckpoint:
    settings = read_settings(folder, activation_function="gelu", decoder_start_token_id=2, eos_token_id=2)
    config = bart_config(settings, precision, **LEARNED_POSITIONS)
    kind = tokenizer_class(folder)
    is_fifty = "50" in kind if kind.startswith("mbart") else None
    tokenizer, ids = _read_tokenizer(folder, config.vocab_size, is_fifty)
    is_fifty = "sl_SI" in ids if is_fifty is None else is_fifty
    sources, targets = TRAINED_FOR.get(PurePath(folder.name).name, ([], []))
    languages = LanguageTokens(
        ids=ids, sources=sources, targets=targets, source_last=not is_fifty, target_starts=not is_fifty
    )
    return load_multilingual(folder, settings, config, tokenizer, languages)


def _read_tokenizer(folder: Folder, vocab_size: int, is_fifty: bool | None) -> tuple[ListedTokenizer, dict[str, int]]:
    if folder.file("tokenizer.json", FAIRSEQ_PIECES).name == "tokenizer.json":
        tokenizer = read_subwords(folder, "tokenizer.json")
        ids = codes_among(tokenizer.vocabulary(), CODE)
        if ids or not folder.has(FAIRSEQ_PIECES):
            return tokenizer, ids
    tokenizer, codes = read_fairseq_pieces(folder), LANGUAGES.split()
    first = len(tokenizer.vocabulary().keys() - added_tokens(folder, special=False))
    is_fifty = vocab_size >= first + len(codes) if is_fifty is None else is_fifty
    ids = {code: index for index, code in enumerate(codes if is_fifty else codes[:25], first)}
    return tokenizer, ids | codes_among(added_tokens(folder, special=True), CODE)
