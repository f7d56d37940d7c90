"""A prepared corpus: a folder of token ids that is read in place, in any order."""

import copy
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.options import check_format, split_langs
from mbr_jax.tokenizers.sentencepiece import VOCABULARY, SentencePiece

CORPUS_FORMAT = 1
TokenPair = tuple[Sequence[int] | Int[np.ndarray, " U"], Sequence[int] | Int[np.ndarray, " T"]]
"""A source and a target, each with its end token."""


class Corpus:
    def __init__(self, folder: str | os.PathLike[str]):
        self.folder = Path(folder)
        self._sides = (0, 1)
        with located(f"corpus {folder}"):
            if not (self.folder / "corpus.json").is_file():
                raise MbrError("it is not a folder that `mbr-jax prepare` wrote.")
            with parsing("corpus.json"):
                self.summary: dict[str, Any] = json.loads((self.folder / "corpus.json").read_text("utf-8-sig"))
                check_format("corpus_format", self.summary["corpus_format"], CORPUS_FORMAT)
                self.langs: str = self.summary["langs"]
                self.longest: int = self.summary["longest"]
                self.digest: str = self.summary["tokens_sha256"]
                pairs, vocabulary = self.summary["pairs"], self.summary["vocabulary_sha256"]
            self.vocabulary = SentencePiece.read(self.folder / VOCABULARY)
            if self.vocabulary.digest != vocabulary:
                raise MbrError(f"its {VOCABULARY} is not the vocabulary that it was prepared with; prepare it again.")
            with parsing("tokens.bin or offsets.bin"):
                self._offsets = np.asarray(np.memmap(self.folder / "offsets.bin", "<i8", "r", shape=2 * pairs + 1))
                shape = int(self._offsets[-1])
                self._tokens = np.asarray(
                    np.memmap(self.folder / "tokens.bin", _id_type(self.vocabulary), "r", 0, shape)
                )

    def __len__(self) -> int:
        return len(self._offsets) // 2

    def __getitem__(self, index: int) -> TokenPair:
        start = 2 * range(len(self))[index]
        bounds = self._offsets[start : start + 3].tolist()
        source, target = (self._tokens[bounds[side] : bounds[side + 1]] for side in self._sides)
        return source, target

    def texts(self, index: int) -> list[str]:
        """A pair's source and target."""
        return self.vocabulary.decode([np.asarray(side).tolist() for side in self[index]])

    def towards(self, langs: str | None) -> Self:
        """The same pairs, for translating in either direction."""
        own = split_langs(self.langs)
        if langs is None or split_langs(langs) == own:
            return self
        if split_langs(langs) != own[::-1]:
            raise MbrError(f"the corpus {self.folder} is {self.langs}, not {langs}; give its pair with --langs.")
        turned = copy.copy(self)
        turned.langs, turned._sides = "-".join(own[::-1]), self._sides[::-1]
        return turned


def write_corpus(
    folder: Path, chunks: Iterable[Sequence[TokenPair]], vocabulary: SentencePiece, langs: str, dropped: dict[str, int]
) -> None:
    """`dropped` is read once the chunks have ended."""
    digest, totals, pairs, longest = hashlib.sha256(), np.zeros(2, np.int64), 0, 0
    with open(folder / "tokens.bin", "wb") as tokens, open(folder / "offsets.bin", "wb") as offsets:
        offsets.write(bytes(8))
        for chunk in filter(None, chunks):
            sides = list(itertools.chain(*chunk))
            lengths = np.array(list(map(len, sides)), "<i8")
            ids = np.concatenate(sides).astype(_id_type(vocabulary))
            tokens.write(ids.data)
            digest.update(ids.data)
            offsets.write((totals.sum() + lengths.cumsum()).data)
            totals += lengths.reshape(-1, 2).sum(axis=0)
            pairs, longest = pairs + len(chunk), max(longest, int(lengths.max()))
    if not pairs:
        raise MbrError(f"no pair is left; dropped were {', '.join(f'{n:,} {why}' for why, n in dropped.items())}.")
    summary = {"corpus_format": CORPUS_FORMAT, "langs": langs, "pairs": pairs, "dropped": dropped}
    summary |= {"tokens": totals.tolist(), "longest": longest, "vocab_size": len(vocabulary)}
    summary |= {"tokens_sha256": digest.hexdigest(), "vocabulary_sha256": vocabulary.digest}
    (folder / VOCABULARY).write_bytes(vocabulary.model)
    (folder / "corpus.json").write_text(json.dumps(summary, indent=2) + "\n", "utf-8")


def _id_type(vocabulary: SentencePiece) -> str:
    return "<u2" if len(vocabulary) <= 2**16 else "<u4"
