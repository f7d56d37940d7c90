"""Learns a joint SentencePiece vocabulary."""

import collections
import io
import itertools
import re
import sys
import unicodedata

import sentencepiece

from mbr_jax.errors import MbrError
from mbr_jax.files.bitext import Bitext
from mbr_jax.tokenizers.sentencepiece import SentencePiece

SAMPLE_PAIRS = 1_000_000
CHECKED_PAIRS = 10_000
MOST_UNKNOWN, MOST_BYTES = 0.02, 0.25
"""Shares of the tokens. An unknown token loses its text; a byte is only a poor way to spell it."""


def learn_vocabulary(bitext: Bitext, size: int) -> SentencePiece:
    """BPE on an even sample. Rare characters are spelled in bytes, and the special ids are those of seqio."""
    # Read here, since SentencePiece would turn an interruption of its iterator into an error of its own.
    sample = iter(_sample(bitext, SAMPLE_PAIRS))
    model = io.BytesIO()
    sentencepiece.set_min_log_level(2)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sample,
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            byte_fallback=True,
            normalizer=_normalizer(),
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
        )
    except (RuntimeError, ValueError) as error:
        if most := re.search(r"too high.*<= (\d+)", str(error)):
            raise MbrError(f"the text has only {int(most[1]):,} subwords; give a --vocab-size up to that.") from error
        if least := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise MbrError(f"the text's characters need a --vocab-size of at least {least[1]}.") from error
        raise MbrError(f"no vocabulary can be learned; is there any pair of sentences? ({error})") from error
    return SentencePiece(model.getvalue())


def check_coverage(vocabulary: SentencePiece, bitext: Bitext) -> None:
    counts = collections.Counter(itertools.chain(*vocabulary.encode(_sample(bitext, CHECKED_PAIRS))))
    spelled = sum(counts[token] for byte in range(256) if (token := vocabulary.id_of(f"<0x{byte:02X}>")) is not None)
    for count, most in ((counts[vocabulary.unknown_id], MOST_UNKNOWN), (spelled, MOST_BYTES)):
        if count > most * counts.total():
            raise MbrError(
                f"the vocabulary lacks {count / counts.total():.0%} of the tokens; it is for other languages."
            )


def _sample(bitext: Bitext, most: int) -> list[str]:
    """The texts of evenly spaced pairs."""
    pairs = itertools.islice(bitext, 0, None, -(-len(bitext) // most))
    return [text for pair in pairs if all(map(str.strip, pair)) for text in pair]


def _normalizer() -> sentencepiece.SentencePieceNormalizer:
    """Composes accents and evens out spaces. The usual NFKC would also change m², and Chinese punctuation."""
    rules = {}
    for character in map(chr, range(sys.maxunicode + 1)):
        if character.isspace() and character != " ":
            rules[character] = " "
        elif len(parts := unicodedata.normalize("NFD", character)) > 1 and unicodedata.is_normalized("NFC", character):
            rules[parts] = character
    return sentencepiece.SentencePieceNormalizer(
        norm_map=list(rules.items()), add_dummy_prefix=True, escape_whitespaces=True, remove_extra_whitespaces=True
    )
