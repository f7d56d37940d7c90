"""SentencePiece as fairseq and Marian use it: the model cuts the text, and a table of their own numbers the pieces."""

import re
from collections.abc import Collection, Mapping, Sequence

from mbr_jax.tokenizers.sentencepiece import SPACE, SentencePiece

UNKNOWN = "<unk>"
FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", UNKNOWN)


class Renumbered:
    """`words` are tokens that the SentencePiece model does not know, and which are cut out of a text before it."""

    def __init__(self, model: SentencePiece, ids: Mapping[str, int], words: Collection[str] = ()):
        self._model, self._ids, self._unknown_id = model, dict(ids), ids[UNKNOWN]
        self._ordinary = {piece: index for piece, index in ids.items() if piece not in FAIRSEQ_SPECIALS}
        self._pieces = {index: piece for piece, index in self._ordinary.items()}
        self._pieces |= {ids[word]: SPACE + word for word in words}
        self._size = max(ids.values()) + 1
        self._words = re.compile(f"({'|'.join(map(re.escape, sorted(words, key=len, reverse=True))) or '(?!)'})")

    def __len__(self) -> int:
        return self._size

    def vocabulary(self) -> dict[str, int]:
        return self._ids

    def id_of(self, token: str) -> int | None:
        return self._ids.get(token)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self._ordinary.get(piece, self._unknown_id) for piece in self._cut(text)] for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [self._model.join([self._pieces[t] for t in tokens if t in self._pieces]) for tokens in sequences]

    def _cut(self, text: str) -> list[str]:
        parts = enumerate(self._words.split(text))
        return [piece for place, part in parts for piece in ([part] if place % 2 else self._model.cut(part))]
