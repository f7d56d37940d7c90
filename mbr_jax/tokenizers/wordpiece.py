"""BERT's WordPiece as the official BLEURT runs it.

The `tokenizers` library differs on final sigmas, private-use characters and very long words.
"""

import functools
import string
import sys
import unicodedata
from collections.abc import Mapping, Sequence

LONGEST_WORD = 200
IDEOGRAPHS = (
    (0x4E00, 0x9FFF),
    (0x3400, 0x4DBF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0xF900, 0xFAFF),
    (0x2F800, 0x2FA1F),
)


@functools.lru_cache(maxsize=sys.maxunicode)
def _cleaned(char: str) -> str:
    if char in "\t\n\r":
        return " "
    if char == "\ufffd" or unicodedata.category(char) in ("Cc", "Cf"):
        return ""
    return f" {char} " if any(low <= ord(char) <= high for low, high in IDEOGRAPHS) else char


def _isolate_punctuation(char: str) -> str:
    return f" {char} " if char in string.punctuation or unicodedata.category(char)[0] == "P" else char


class WordPiece:
    def __init__(self, vocabulary: Mapping[str, int], *, lowercase: bool, strip_accents: bool):
        self._vocabulary = vocabulary
        self._lowercase = lowercase
        self._strip_accents = strip_accents
        # Samples of one source are mostly the same words.
        self._word_ids = functools.lru_cache(maxsize=1 << 16)(self._encode_word)

    def __len__(self) -> int:
        return max(self._vocabulary.values()) + 1

    def id_of(self, token: str) -> int | None:
        return self._vocabulary.get(token)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            [token for word in "".join(map(_cleaned, text)).split() for token in self._word_ids(word)] for text in texts
        ]

    def _encode_word(self, word: str) -> list[int]:
        if self._lowercase:
            word = word.lower()
        if self._strip_accents:
            word = "".join(c for c in unicodedata.normalize("NFD", word) if unicodedata.category(c) != "Mn")
        parts = "".join(map(_isolate_punctuation, word)).split()
        return [token for part in parts for token in self._longest_matches(part)]

    def _longest_matches(self, word: str) -> list[int]:
        unknown = [self._vocabulary["[UNK]"]]
        if len(word) > LONGEST_WORD:
            return unknown
        tokens, start = [], 0
        while start < len(word):
            for end in range(len(word), start, -1):
                if (token := self._vocabulary.get(("##" if start else "") + word[start:end])) is not None:
                    break
            else:
                return unknown
            tokens.append(token)
            start = end
        return tokens
