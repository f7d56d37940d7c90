"""Learns a joint SentencePiece vocabulary."""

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


def learn_vocabulary(bitext: Bitext, size: int) -> SentencePiece:
    """BPE on an even sample. Rare characters are spelled in bytes, and the special ids are those of seqio."""
    sample = itertools.islice(bitext, 0, None, -(-len(bitext) // SAMPLE_PAIRS))
    model = io.BytesIO()
    sentencepiece.set_min_log_level(2)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text for pair in sample if all(map(str.strip, pair)) for text in pair),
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
