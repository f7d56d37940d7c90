"""A SentencePiece model file."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import sentencepiece

from mbr_jax.errors import MbrError, parsing

VOCABULARY = "spiece.model"
SPACE = "▁"
THREADED = 256
"""From this many texts on, starting threads pays."""


class SentencePiece:
    def __init__(self, model: bytes):
        self.model = model
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._size = len(self._model)
        self.unknown_id: int = self._model.unk_id()
        self.end_id: int = self._model.eos_id()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """A translation vocabulary: the file itself, or the one in a corpus, a model or a work folder."""
        places = Path(path), Path(path, VOCABULARY), Path(path, "model", VOCABULARY)
        file = next(filter(Path.is_file, places), None)
        if file is None:
            raise MbrError(f"there is no such file, nor a {VOCABULARY} in it.")
        with parsing(file.name):
            vocabulary = cls(file.read_bytes())
        if vocabulary.end_id < 0:
            raise MbrError(f"{file.name} has no end token, which translation needs.")
        return vocabulary

    def __len__(self) -> int:
        return self._size

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model).hexdigest()

    def vocabulary(self) -> dict[str, int]:
        return {piece: index for index, piece in enumerate(self._model.id_to_piece(list(range(self._size))))}

    def id_of(self, token: str) -> int | None:
        found = self._model.piece_to_id(token)
        return found if self._model.id_to_piece(found) == token else None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if len(texts) >= THREADED:
            return self._model.encode(list(texts))
        return [self._model.encode(text) for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [
            self._model.decode([token for token in tokens if token < self._size and token != self.unknown_id])
            for tokens in sequences
        ]

    def cut(self, text: str) -> list[str]:
        """An unknown piece keeps its spelling."""
        return self._model.encode(text, out_type=str)

    def join(self, pieces: list[str]) -> str:
        """The pieces may be another model's, which this one passes on as they are."""
        return self._model.decode_pieces(pieces).replace(SPACE, " ") if pieces else ""
