"""Tokenises and filters bitext, a chunk at a time."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from mbr_jax.corpus.store import Corpus, TokenPair, write_corpus
from mbr_jax.corpus.vocabulary import check_coverage, learn_vocabulary
from mbr_jax.errors import MbrError, located
from mbr_jax.files.bitext import Bitext, Paths
from mbr_jax.files.output import new_folder
from mbr_jax.options import split_langs
from mbr_jax.progress import logger, progress_bar
from mbr_jax.recipes import Preparation
from mbr_jax.tokenizers.sentencepiece import SentencePiece

CHUNK = 8192


def prepare(
    files: Paths,
    output: str | os.PathLike[str],
    *,
    langs: str,
    vocabulary: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Corpus:
    """Writes a corpus for `train`. `options` are the fields of `Preparation`.

    Args:
        files: TSV files, or source files each followed by its target file. They may be gzipped.
        output: A new folder.
        langs: The languages of the two sides, such as `en-de`.
        vocabulary: A SentencePiece model, or a corpus or model that has one. By default one is learned.
    """
    settings, langs = Preparation(**options), "-".join(split_langs(langs))
    with located(f"vocabulary {vocabulary}"):
        pieces = None if vocabulary is None else SentencePiece.read(vocabulary)
        if pieces is not None and options.get("vocab_size", len(pieces)) != len(pieces):
            raise MbrError(f"it has {len(pieces):,} pieces, but the vocab size is set to {settings.vocab_size:,}.")
    with new_folder(output) as folder:
        bitext = Bitext(files, settings.columns)
        if not len(bitext):
            raise MbrError("the files hold no pairs.")
        bitext.check_names(*split_langs(langs))
        if pieces is None:
            logger.info(f"Learning {settings.vocab_size:,} subwords")
            pieces = learn_vocabulary(bitext, settings.vocab_size)
        else:
            check_coverage(pieces, bitext)
        dropped = {"empty": 0, "too long": 0, "by length ratio": 0}
        write_corpus(folder, _filtered(bitext, pieces, settings, dropped), pieces, langs, dropped)
    corpus = Corpus(output)
    logger.info(
        f"Kept {len(corpus):,} of {len(bitext):,} pairs. Dropped: {dropped['empty']:,} with an empty side, "
        f"{dropped['too long']:,} over {settings.max_tokens:,} tokens, "
        f"{dropped['by length ratio']:,} with a length ratio over {settings.max_ratio}."
    )
    return corpus


def _filtered(
    bitext: Bitext, vocabulary: SentencePiece, settings: Preparation, dropped: dict[str, int]
) -> Iterator[list[TokenPair]]:
    """A pair counts under the first filter that drops it."""
    pairs, end = iter(bitext), [vocabulary.end_id]
    with progress_bar(len(bitext), "pairs") as bar:
        while chunk := list(itertools.islice(pairs, CHUNK)):
            sides = vocabulary.encode(list(itertools.chain(*chunk)))
            kept: list[TokenPair] = []
            for source, target in zip(sides[::2], sides[1::2], strict=True):
                short, long = sorted((len(source), len(target)))
                if not short:
                    dropped["empty"] += 1
                elif long > settings.max_tokens:
                    dropped["too long"] += 1
                elif long / short > settings.max_ratio:
                    dropped["by length ratio"] += 1
                else:
                    kept.append((source + end, target + end))
            yield kept
            bar.update(len(chunk))
