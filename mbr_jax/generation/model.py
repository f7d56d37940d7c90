"""A translation model, set up for one language pair."""

from collections.abc import Sequence

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.devices import Placed
from mbr_jax.errors import MbrError
from mbr_jax.generation.decoder import Decoder
from mbr_jax.options import signature_of, split_langs


class TranslationModel:
    def __init__(
        self, checkpoint: TranslationCheckpoint, name: str, langs: str | None = None, prefix: str | None = None
    ):
        self.name = name
        if langs is None and _has_one_direction(checkpoint.prefixes):
            langs = "-".join(*checkpoint.prefixes)
        self.langs = langs
        self.config = checkpoint.network.config
        self.network = Placed(checkpoint.network)
        self.idle_decoders: list[Decoder] = []
        """Kept between calls with their caches, since fresh memory is slow to touch."""
        self.tokenizer = checkpoint.tokenizer
        self.start_id = checkpoint.start_id
        self.end_id = checkpoint.end_id
        pair = None if langs is None else split_langs(langs)
        self.prefix = _prefix_for(pair, checkpoint.prefixes) if prefix is None else prefix

    @property
    def signature(self) -> str:
        return signature_of({"model": self.name, "prefix": self.prefix, "model_precision": self.config.dtype})

    def encode(self, source: str) -> list[int]:
        """The encoder's input, or nothing for a blank source."""
        if not source.strip():
            return []
        tokens = [*self.tokenizer.encode([self.prefix + source])[0], self.end_id]
        if len(tokens) > self.config.max_positions:
            raise MbrError(
                f"the source has {len(tokens):,} tokens, but {self.name} takes {self.config.max_positions:,}; "
                "split it into sentences."
            )
        return tokens

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """One line each: a vocabulary with byte pieces can spell a line break."""
        return [text.replace("\n", " ").strip() for text in self.tokenizer.decode(sequences)]


def _has_one_direction(prefixes: dict[tuple[str, str], str]) -> bool:
    """As the models that we train do. No prefix can turn them."""
    return list(prefixes.values()) == [""]


def _prefix_for(pair: tuple[str, str] | None, prefixes: dict[tuple[str, str], str]) -> str:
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
