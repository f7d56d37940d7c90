"""What the loader of any translation model returns."""

import dataclasses

from mbr_jax.errors import MbrError
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.tokenizers.base import ReversibleTokenizer
from mbr_jax.tokenizers.sentencepiece import SentencePiece


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslationCheckpoint:
    network: EncoderDecoder
    tokenizer: ReversibleTokenizer
    start_id: int
    end_id: int
    prefixes: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    """The text to put before a source, for each language pair that the model knows."""

    def check_vocabulary(self, vocabulary: SentencePiece) -> None:
        """Token ids mean nothing under another."""
        if not isinstance(self.tokenizer, SentencePiece) or self.tokenizer.model != vocabulary.model:
            raise MbrError("the data has another vocabulary than the model; prepare it with that --vocabulary.")
