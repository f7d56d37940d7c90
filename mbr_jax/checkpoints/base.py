"""What the loader of any translation model returns."""

import dataclasses
from collections.abc import Callable

from mbr_jax.errors import MbrError
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.tokenizers.base import ReversibleTokenizer
from mbr_jax.tokenizers.sentencepiece import SentencePiece

Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Direction:
    """How a model is told what to translate."""

    codes: Pair | None
    """In the model's own spelling."""
    prefix: str = ""
    """The text before a source."""
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    """The tokens around a source and its end token."""
    opening: tuple[int, ...] | None = None
    """What the decoder reads before it chooses a token, if that is not just the start token."""


Director = Callable[[Pair | None, str | None], Direction]
"""Takes the pair and the prefix that the user gave, and refuses what the model cannot do."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslationCheckpoint:
    network: EncoderDecoder
    tokenizer: ReversibleTokenizer
    start_id: int
    end_id: int
    prefixes: dict[Pair, str] = dataclasses.field(default_factory=dict)
    """The text to put before a source, for each language pair that the model knows."""
    director: Director | None = None
    """Instead of `prefixes`, for a model whose pairs are not a list."""
    target_tokenizer: ReversibleTokenizer | None = None
    """If the decoder has its own."""
    language_ids: frozenset[int] = frozenset()
    """Tokens that name a language, and are no part of a text."""
    barred_ids: tuple[int, ...] = ()
    """Tokens that are never generated."""

    def direction(self, pair: Pair | None, prefix: str | None) -> Direction:
        if self.director is not None:
            return self.director(pair, prefix)
        if pair is None and _has_one_direction(self.prefixes):
            (pair,) = self.prefixes
        return Direction(codes=pair, prefix=_prefix_for(pair, self.prefixes) if prefix is None else prefix)

    def check_trainable(self) -> None:
        """Training and forced scoring frame pairs as T5 does: no language tokens, and token 0 to start from."""
        if not isinstance(self.tokenizer, SentencePiece) or self.start_id != 0:
            raise MbrError(
                "this model can translate, but not be trained or select data; that takes a model from "
                "`mbr-jax train`, or a T5 or mT5 with its spiece.model."
            )

    def check_vocabulary(self, vocabulary: SentencePiece) -> None:
        """Token ids mean nothing under another."""
        if not isinstance(self.tokenizer, SentencePiece) or self.tokenizer.model != vocabulary.model:
            raise MbrError("the data has another vocabulary than the model; prepare it with that --vocabulary.")


def _has_one_direction(prefixes: dict[Pair, str]) -> bool:
    """As the models that we train do. No prefix can turn them."""
    return list(prefixes.values()) == [""]


def _prefix_for(pair: Pair | None, prefixes: dict[Pair, str]) -> str:
    known = ", ".join(map("-".join, prefixes)) or "none"
    if pair is None:
        if prefixes:
            raise MbrError(f"say what to translate, with --langs ({known}) or with --prefix.")
        return ""
    if pair not in prefixes and _has_one_direction(prefixes):
        raise MbrError(f"it was trained for {known}, not for {'-'.join(pair)}.")
    if pair not in prefixes:
        raise MbrError(
            f"it does not know {'-'.join(pair)} (its pairs: {known}). If it was trained for that pair, give the "
            "text that its sources begin with as --prefix, or --prefix '' for none."
        )
    return prefixes[pair]
