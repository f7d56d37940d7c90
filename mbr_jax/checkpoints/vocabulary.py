"""A checkpoint's tokenizer, from whichever of its files it has."""

from typing import Any

import tokenizers

from mbr_jax.checkpoints.folder import Folder
from mbr_jax.errors import MbrError, parsing
from mbr_jax.tokenizers.base import ListedTokenizer, Tokenizer
from mbr_jax.tokenizers.json_file import JsonTokenizer
from mbr_jax.tokenizers.renumbered import FAIRSEQ_SPECIALS, Renumbered
from mbr_jax.tokenizers.sentencepiece import SentencePiece
from mbr_jax.tokenizers.wordpiece import WordPiece

FAIRSEQ_PIECES = "sentencepiece.bpe.model"


def read_subwords(folder: Folder, *names: str) -> ListedTokenizer:
    """From the first of `names` that exists: a SentencePiece model or a `tokenizer.json`."""
    file = folder.file(*names)
    with parsing(file.name):
        if file.name.endswith(".json"):
            return JsonTokenizer(file.read_text("utf-8-sig"))
        return SentencePiece(file.read_bytes())


def read_first(folder: Folder, *names: str) -> ListedTokenizer:
    """As `read_subwords`, but `names` may also be the older files of XLM-R and RoBERTa."""
    name = folder.file(*names).name
    older = {FAIRSEQ_PIECES: read_fairseq_pieces, "vocab.json": read_byte_pairs}
    return older[name](folder) if name in older else read_subwords(folder, name)


def read_fairseq_pieces(folder: Folder) -> ListedTokenizer:
    """As XLM-R and mBART number them: fairseq's four special tokens take the place of SentencePiece's three."""
    model = _read_model(folder, FAIRSEQ_PIECES)
    pieces = [*FAIRSEQ_SPECIALS, *list(model.vocabulary())[3:]]
    return _renumbered(folder, model, {piece: index for index, piece in enumerate(pieces)})


def read_numbered_pieces(folder: Folder, model: str, table: str) -> ListedTokenizer:
    """A SentencePiece model, with ids from a JSON file."""
    with parsing(table):
        return _renumbered(folder, _read_model(folder, model), folder.json(table))


def _read_model(folder: Folder, name: str) -> SentencePiece:
    with parsing(name):
        return SentencePiece(folder.file(name).read_bytes())


def _renumbered(folder: Folder, model: SentencePiece, ids: dict[str, int]) -> Renumbered:
    words = added_tokens(folder, special=False)
    return Renumbered(model, ids | words, words.keys() - FAIRSEQ_SPECIALS)


def read_byte_pairs(folder: Folder) -> ListedTokenizer:
    """`vocab.json` and `merges.txt`, as RoBERTa and BART have them."""
    ids = folder.json("vocab.json")
    with parsing("merges.txt"):
        lines = folder.file("merges.txt").read_text("utf-8-sig").splitlines()
        merges = (line.split(" ") for line in lines if line and not line.startswith("#version"))
        model = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [(left, right) for left, right in merges]))
    spaced = bool(optional_json(folder, "tokenizer_config.json").get("add_prefix_space"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=spaced)
    model.decoder = tokenizers.decoders.ByteLevel()
    model.add_special_tokens([token for token in (*FAIRSEQ_SPECIALS, "<mask>") if token in ids])
    return JsonTokenizer(model.to_str())


def optional_json(folder: Folder, name: str) -> dict[str, Any]:
    return folder.json(name) if folder.has(name) else {}


def tokenizer_class(folder: Folder) -> str:
    """In lower case. Older checkpoints name it in `config.json`, or nowhere."""
    names = (optional_json(folder, file).get("tokenizer_class") for file in ("tokenizer_config.json", "config.json"))
    return str(next(filter(None, names), "")).lower()


def added_tokens(folder: Folder, *, special: bool) -> dict[str, int]:
    """Those that transformers keeps beside a vocabulary. Its older list does not tell which are special; most are."""
    with parsing("tokenizer_config.json"):
        entries = optional_json(folder, "tokenizer_config.json").get("added_tokens_decoder") or {}
        if special and not entries:
            return optional_json(folder, "added_tokens.json")
        return {
            entry["content"]: int(index)
            for index, entry in entries.items()
            if (entry["special"] or entry["content"] == "<mask>") == special
        }


def wordpiece_ids(folder: Folder, *names: str) -> dict[str, int]:
    file = folder.file(*names)
    with parsing(file.name):
        if file.name.endswith(".json"):
            return dict(folder.json(file.name)["model"]["vocab"])
        lines = file.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
        return {line.strip(): index for index, line in enumerate(lines)}


def read_wordpiece(folder: Folder, *names: str, lowercase: bool, strip_accents: bool | None = None) -> WordPiece:
    strip_accents = lowercase if strip_accents is None else strip_accents
    tokenizer = WordPiece(wordpiece_ids(folder, *names), lowercase=lowercase, strip_accents=strip_accents)
    special_id(tokenizer, "[UNK]")
    return tokenizer


def special_id(tokenizer: Tokenizer, token: str) -> int:
    found = tokenizer.id_of(token)
    if found is None:
        raise MbrError(f"its vocabulary lacks {token}; the tokenizer belongs to another model.")
    return found


def check_fits(tokenizer: Tokenizer, vocab_size: int) -> None:
    """JAX would look up an id beyond the table without complaint."""
    if len(tokenizer) > vocab_size:
        raise MbrError(
            f"its tokenizer has {len(tokenizer):,} tokens but its network {vocab_size:,}; "
            "the tokenizer belongs to another model."
        )
