"""A SentencePiece model file."""

from collections.abc import Sequence

import sentencepiece


class SentencePiece:
    def __init__(self, model: bytes):
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._size = len(self._model)
        self._unknown = self._model.unk_id()

    def __len__(self) -> int:
        return self._size

    def id_of(self, token: str) -> int | None:
        found = self._model.piece_to_id(token)
        return found if self._model.id_to_piece(found) == token else None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._model.encode(text) for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [
            self._model.decode([token for token in tokens if token < self._size and token != self._unknown])
            for tokens in sequences
        ]
