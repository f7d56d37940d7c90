"""Models with a token for each language: one marks the source, and the decoder is given the target's."""

import dataclasses
from collections.abc import Collection
from typing import Any

from mbr_jax.checkpoints.bart_layout import read_network, token_id
from mbr_jax.checkpoints.base import Direction, Pair, TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.languages import find_code, listed
from mbr_jax.checkpoints.vocabulary import check_fits
from mbr_jax.errors import MbrError
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.progress import logger
from mbr_jax.tokenizers.base import ReversibleTokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageTokens:
    ids: dict[str, int]
    sources: Collection[str] = ()
    targets: Collection[str] = ()
    """If the model was trained for only some of its languages."""
    source_last: bool = False
    """Whether the source's token follows the end token, instead of leading the text."""
    target_starts: bool = False
    """Whether the target's token replaces the start token, instead of following it."""

    def codes(self, pair: Pair | None) -> Pair:
        if pair is None and len(self.sources) == len(self.targets) == 1:
            pair = min(self.sources), min(self.targets)
        if pair is None:
            raise MbrError(f"say what to translate, with --langs SOURCE-TARGET; its languages are {listed(self.ids)}.")
        source = find_code(pair[0], self.sources or self.ids, "source")
        return source, find_code(pair[1], self.targets or self.ids, "target")


def load_multilingual(
    folder: Folder,
    settings: dict[str, Any],
    config: TransformerConfig,
    tokenizer: ReversibleTokenizer,
    languages: LanguageTokens,
) -> TranslationCheckpoint:
    ids = languages.ids
    if not ids or max(ids.values()) >= config.vocab_size:
        raise MbrError(
            "its tokenizer names no languages, or more than its network has room for; "
            "the tokenizer is incomplete or belongs to another model."
        )
    check_fits(tokenizer, config.vocab_size)
    start = token_id(settings, "decoder_start")
    usual = [code for code in ids if ids[code] in (start, settings.get("forced_bos_token_id"))]

    def direct(pair: Pair | None, prefix: str | None) -> Direction:
        source, target = languages.codes(pair)
        # Only a warning, since fine-tuning for another pair often leaves the old setting in place.
        if usual and target not in usual:
            logger.warning(f"{folder.name} is configured to translate into {usual[0]}, and may not know {target}.")
        return Direction(
            codes=(source, target),
            prefix=prefix or "",
            before=() if languages.source_last else (ids[source],),
            after=(ids[source],) if languages.source_last else (),
            opening=(ids[target],) if languages.target_starts else (start, ids[target]),
        )

    return TranslationCheckpoint(
        network=read_network(folder, config),
        tokenizer=tokenizer,
        start_id=start,
        end_id=token_id(settings, "eos"),
        director=direct,
        language_ids=frozenset(ids.values()),
    )
