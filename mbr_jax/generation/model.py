"""A translation model, set up for one language pair."""

from collections.abc import Sequence

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.languages import short_code
from mbr_jax.devices import Placed
from mbr_jax.errors import MbrError
from mbr_jax.generation.decoder import Decoder
from mbr_jax.options import MAX_SAMPLE_LENGTH, signature_of, split_langs


class TranslationModel:
    def __init__(
        self, checkpoint: TranslationCheckpoint, name: str, langs: str | None = None, prefix: str | None = None
    ):
        self.name = name
        self._direction = direction = checkpoint.direction(None if langs is None else split_langs(langs), prefix)
        self.langs = direction.codes and "-".join(map(short_code, direction.codes))
        """In two-letter codes where they exist, whatever the model calls its languages."""
        self.prefix = direction.prefix
        self.config = checkpoint.network.config
        self.network = Placed(checkpoint.network)
        self.idle_decoders: list[Decoder] = []
        """Kept between calls with their caches, since fresh memory is slow to touch."""
        self.tokenizer = checkpoint.tokenizer
        self._target_tokenizer = checkpoint.target_tokenizer or checkpoint.tokenizer
        self._language_ids = checkpoint.language_ids
        self.opening = direction.opening or (checkpoint.start_id,)
        """What the decoder reads before its first choice: the start token, then any that are forced."""
        self.start_id = self.opening[0]
        self.end_id = checkpoint.end_id
        self.barred_ids = checkpoint.barred_ids
        self.vocab_size = self.config.decoder.vocab_size
        """Of the targets."""
        room = self.config.max_positions - len(self.opening) + 1
        self.max_length = room if self.config.positions == "learned" else MAX_SAMPLE_LENGTH
        """The most tokens that it can generate."""

    @property
    def signature(self) -> str:
        langs = {"langs": "-".join(self._direction.codes)} if self._direction.codes else {}
        return signature_of({"model": self.name, **langs, "prefix": self.prefix, "model_precision": self.config.dtype})

    def encode(self, source: str) -> list[int]:
        """The encoder's input, or nothing for a blank source."""
        if not source.strip():
            return []
        tokens = self.framed(source)
        if len(tokens) > self.config.max_positions:
            raise MbrError(
                f"the source has {len(tokens):,} tokens, but {self.name} takes {self.config.max_positions:,}; "
                "split it into sentences."
            )
        return tokens

    def framed(self, source: str) -> list[int]:
        """The encoder's input, however long or blank the source is."""
        (text,) = self.tokenizer.encode([self.prefix + source])
        return [*self._direction.before, *text, self.end_id, *self._direction.after]

    def encode_target(self, target: str) -> list[int]:
        """What the decoder would choose after its opening, with the end token."""
        return [*self._target_tokenizer.encode([target])[0], self.end_id]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """One line each: a vocabulary with byte pieces can spell a line break."""
        if hidden := self._language_ids:
            sequences = [[token for token in tokens if token not in hidden] for tokens in sequences]
        return [text.replace("\n", " ").strip() for text in self._target_tokenizer.decode(sequences)]
