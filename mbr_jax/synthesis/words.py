"""A sentence as words that can be replaced, while the others keep their spelling and their spaces.

Decoding all its tokens would space out punctuation and lose unknown characters, and a metric could learn from that.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenizers.pre_tokenizers import BertPreTokenizer

from mbr_jax.tokenizers.base import ListedTokenizer

WORD, SUFFIX = "word", "##"
CLOSING, OPENING, JOINING = ".,;:!?%)]}”", "([{$£“", "-'’/"


class Word(NamedTuple):
    gap: str
    """The space before it."""
    text: str
    tokens: list[int]


class Speller:
    """Under WordPiece a punctuation mark is a word. Other vocabularies spell spaces, and only those divide words."""

    def __init__(self, tokenizer: ListedTokenizer):
        vocabulary = tokenizer.vocabulary()
        self._tokenizer = tokenizer
        self._pieces = {index: piece for piece, index in vocabulary.items()}
        self._is_wordpiece = "[UNK]" in vocabulary and any(piece.startswith(SUFFIX) for piece in vocabulary)
        self._space = " " if "Ġ" in vocabulary and not self._is_wordpiece else ""

    def words(self, text: str) -> list[Word]:
        if self._is_wordpiece:
            spans = [span for _, span in BertPreTokenizer().pre_tokenize_str(text)]
        else:
            spans = [match.span() for match in re.finditer(r"\S+", text)]
        texts = [text[start:end] for start, end in spans]
        gaps = [text[end:start] for (_, end), (start, _) in itertools.pairwise([(0, 0), *spans])]
        tokens = self._tokenizer.encode([(gap and self._space) + word for gap, word in zip(gaps, texts, strict=True)])
        return list(map(Word, gaps, texts, tokens))

    def spell(self, words: Sequence[Word], replaced: Mapping[int, list[int]]) -> str:
        """`replaced` has new tokens for some of the words."""
        changed = {place: tokens for place, tokens in replaced.items() if tokens != words[place].tokens}
        return (self._from_pieces if self._is_wordpiece else self._decoded)(words, changed).strip()

    def _from_pieces(self, words: Sequence[Word], changed: Mapping[int, list[int]]) -> str:
        text, was_before, before = "", WORD, WORD
        for place, word in enumerate(words):
            pieces = [self._pieces.get(token, "") for token in changed[place]] if place in changed else [word.text]
            for number, piece in enumerate(pieces):
                is_as_it_was = number == 0 and (before, _kind(piece)) == (was_before, _kind(word.text))
                text += (word.gap if is_as_it_was else _gap(text, before, _kind(piece))) + piece.removeprefix(SUFFIX)
                before = _kind(piece.removeprefix(SUFFIX))
            was_before = _kind(word.text)
        return text

    def _decoded(self, words: Sequence[Word], changed: Mapping[int, list[int]]) -> str:
        text = ""
        for is_changed, places in itertools.groupby(range(len(words)), changed.__contains__):
            if not is_changed:
                text += "".join(words[place].gap + words[place].text for place in places)
                continue
            tokens = [token for place in places for token in changed[place]]
            # Byte pieces can spell a line break, or half a character.
            spelled = " ".join(self._tokenizer.decode([tokens])[0].replace("\ufffd", "").split())
            text += " " * (bool(spelled) and self._pieces.get(tokens[0], "").startswith(("▁", "Ġ"))) + spelled
        return text


def _kind(piece: str) -> str:
    """A punctuation mark is a kind of its own."""
    if piece.startswith(SUFFIX):
        return SUFFIX
    return piece if len(piece) == 1 and not piece.isalnum() else WORD


def _gap(text: str, before: str, after: str) -> str:
    if '"' in (before, after) and text.count('"') % 2:
        return ""
    return "" if after == SUFFIX or after in CLOSING + JOINING or before in OPENING + JOINING else " "
