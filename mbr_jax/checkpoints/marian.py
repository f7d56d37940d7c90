"""Marian models (Junczys-Dowmunt et al., 2018), such as those of OPUS-MT, as transformers saves them."""

import functools
import re
from collections.abc import Collection, Sequence
from pathlib import PurePath

from mbr_jax.checkpoints.bart_layout import bart_config, read_network, read_settings, token_id
from mbr_jax.checkpoints.base import Direction, Pair, TranslationCheckpoint
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.languages import codes_among, find_code, listed, short_code
from mbr_jax.checkpoints.vocabulary import check_fits, optional_json, read_numbered_pieces
from mbr_jax.errors import MbrError
from mbr_jax.tokenizers.base import ListedTokenizer

TARGET_TOKEN = r">>([\w-]+)<<"
# The families of ISO 639-5 that OPUS-MT has models for. Its other groups have names such as ROMANCE or fi_nb_sv.
GROUPS = """
    aav afa alv art bat bnt cau ccs cel cpf cpp cus dra euq fiu gem gmq gmw grk iir inc ine itc map mkh mul nic phi
    poz pqe pqw roa sal sem sit sla taw tut trk urj zle zls zlw
"""


def load_marian(folder: Folder, precision: str) -> TranslationCheckpoint:
    settings = read_settings(folder, activation_function="gelu", eos_token_id=0)
    config = bart_config(settings, precision, norm_first=False, embedding_norm=False)
    card = optional_json(folder, "tokenizer_config.json")
    source = read_numbered_pieces(folder, "source.spm", "vocab.json")
    target = read_numbered_pieces(folder, "target.spm", "target_" * bool(card.get("separate_vocabs")) + "vocab.json")
    check_fits(source, config.vocab_size)
    check_fits(target, config.decoder.vocab_size)
    # Marian has no padding token. The conversion adds one to start from, and bars it.
    pad, targets = token_id(settings, "pad"), codes_among(source.vocabulary(), TARGET_TOKEN)
    trained = _trained_pair(card.get("source_lang"), card.get("target_lang"), folder.name)
    return TranslationCheckpoint(
        network=read_network(folder, config),
        tokenizer=_Tagged(source),
        target_tokenizer=target,
        start_id=token_id(settings, "decoder_start"),
        end_id=token_id(settings, "eos"),
        director=functools.partial(_direct, trained, targets),
        language_ids=frozenset(codes_among(target.vocabulary(), TARGET_TOKEN).values()),
        barred_ids=(pad,) if [pad] in settings.get("bad_words_ids", ()) else (),
    )


def _trained_pair(source: str | None, target: str | None, name: str) -> Pair | None:
    """The converter cuts its folder's name at the last hyphen, so a source may read `opus-mt-tc-big-en`."""
    if source and target:
        return source.rpartition("-")[2], target
    match = re.fullmatch(r"opus-mt-(?:tc-\w+-)?(\w+)-(\w+)", PurePath(name).name)
    return (match[1], match[2]) if match else None


def _direct(trained: Pair | None, targets: Collection[str], pair: Pair | None, prefix: str | None) -> Direction:
    if prefix is not None:
        if (tag := re.match(TARGET_TOKEN, prefix)) and tag[1] not in targets:
            raise MbrError(f"it has no token {tag[0]}; its target tokens: {listed(targets) or 'none'}.")
        return Direction(codes=pair or (trained and (trained[0], tag[1] if tag else trained[1])), prefix=prefix)
    if pair is None and len(targets) > 1:
        raise MbrError(f"say what to translate, with --langs SOURCE-TARGET; its targets are {listed(targets)}.")
    if pair and trained and not (_covers(trained[0], pair[0]) and (targets or _covers(trained[1], pair[1]))):
        raise MbrError(
            f"it was trained for {'-'.join(trained)}, not for {'-'.join(pair)}. If it has been tuned for that pair "
            "since, add --prefix ''."
        )
    if not targets:
        return Direction(codes=pair or trained)
    target, given = find_code(pair[1], targets, "target") if pair else min(targets), pair or trained
    return Direction(codes=given and (given[0], target), prefix=f">>{target}<< ")


def _covers(trained: str, asked: str) -> bool:
    """A checkpoint does not list the members of a group, so a group takes any language."""
    is_group = trained in GROUPS.split() or not re.fullmatch("[a-z]{2,3}", trained)
    return is_group or short_code(trained) == short_code(asked)


class _Tagged:
    """Takes a leading `>>deu<<` as one token, which the SentencePiece model would spell out."""

    def __init__(self, plain: ListedTokenizer):
        self._plain, self.id_of, self.decode = plain, plain.id_of, plain.decode

    def __len__(self) -> int:
        return len(self._plain)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        def one(text: str) -> list[int]:
            if (tag := re.match(TARGET_TOKEN, text)) and (index := self.id_of(tag[0])) is not None:
                return [index, *self._plain.encode([text[tag.end() :]])[0]]
            return self._plain.encode([text])[0]

        return list(map(one, texts))
