"""A `tokenizer.json`, the only form in which transformers 5 saves a tokenizer."""

from collections.abc import Sequence

import tokenizers


class JsonTokenizer:
    def __init__(self, definition: str):
        self._model = tokenizers.Tokenizer.from_str(definition)
        self._model.no_truncation()
        self._model.no_padding()
        self._model.encode_special_tokens = True

    def recognise_special_tokens(self) -> None:
        """From now on, the name of one inside a text is that token."""
        self._model.encode_special_tokens = False

    def __len__(self) -> int:
        return self._model.get_vocab_size(with_added_tokens=False)

    def vocabulary(self) -> dict[str, int]:
        return self._model.get_vocab()

    def id_of(self, token: str) -> int | None:
        return self._model.token_to_id(token)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoded.ids for encoded in self._model.encode_batch(list(texts), add_special_tokens=False)]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return self._model.decode_batch(sequences, skip_special_tokens=True)
