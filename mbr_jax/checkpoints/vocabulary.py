"""A checkpoint's tokenizer, from whichever of its files it has."""

from mbr_jax.checkpoints.folder import Folder
from mbr_jax.errors import MbrError, parsing
from mbr_jax.tokenizers.base import ReversibleTokenizer, Tokenizer
from mbr_jax.tokenizers.json_file import JsonTokenizer
from mbr_jax.tokenizers.sentencepiece import SentencePiece
from mbr_jax.tokenizers.wordpiece import WordPiece


def read_subwords(folder: Folder, *names: str) -> ReversibleTokenizer:
    """From the first of `names` that exists: a SentencePiece model or a `tokenizer.json`."""
    file = folder.file(*names)
    with parsing(file.name):
        if file.name.endswith(".json"):
            return JsonTokenizer(file.read_text("utf-8-sig"))
        return SentencePiece(file.read_bytes())


def read_wordpiece(folder: Folder, *names: str, lowercase: bool, strip_accents: bool | None = None) -> WordPiece:
    file = folder.file(*names)
    with parsing(file.name):
        if file.name.endswith(".json"):
            vocabulary = dict(folder.json(file.name)["model"]["vocab"])
        else:
            lines = file.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
            vocabulary = {line.strip(): index for index, line in enumerate(lines)}
    strip_accents = lowercase if strip_accents is None else strip_accents
    tokenizer = WordPiece(vocabulary, lowercase=lowercase, strip_accents=strip_accents)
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
