"""BERT, RoBERTa and XLM-R with the head that they were pre-trained with."""

import functools

from mbr_jax.checkpoints.bert import BUFFERS, Bert, bert_name, bert_table
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import special_id
from mbr_jax.errors import MbrError
from mbr_jax.nn.masked_lm import MaskedLm

HEADS = {"cls.predictions": ("transform.dense", "transform.LayerNorm"), "lm_head": ("dense", "layer_norm")}
IGNORED = rf"{BUFFERS}|(pooler|cls\.seq_relationship)\..*"


def load_masked_lm(folder: Folder, bert: Bert) -> MaskedLm:
    if bert.config.num_layers < 2:
        raise MbrError("it has one layer, and mask filling needs at least two.")
    tensors = {bert_name(name): tensor for name, tensor in read_weights(folder).items()}
    head = next((head for head, (dense, _) in HEADS.items() if f"{head}.{dense}.weight" in tensors), None)
    if head is None:
        raise MbrError("it has no head for masked words; give a pre-trained model such as google-bert/bert-base-cased.")
    # Which copies of a tied tensor a file keeps depends on its format and its age.
    if (bias := tensors.pop(f"{head}.bias", None)) is not None:
        tensors.setdefault(f"{head}.decoder.bias", bias)
    if (words := tensors.get("embeddings.word_embeddings.weight")) is not None:
        tensors.setdefault(f"{head}.decoder.weight", words)
    table = bert_table("encoder.")
    for ours, theirs in bert_table("").items():
        table[ours.replace("blocks.", "last.")] = theirs.format(bert.config.num_layers - 1)
    parts = zip(("transform", "norm", "output"), (*HEADS[head], "decoder"), strict=True)
    table |= {ours: f"{head}.{theirs}" for ours, theirs in parts}
    return import_network(functools.partial(MaskedLm, bert.config, padding_id=bert.padding_id), table, tensors, IGNORED)


def mask_id(bert: Bert) -> int:
    tokenizer = bert.tokenizer
    if bert.first_id == tokenizer.id_of("[CLS]"):
        return special_id(tokenizer, "[MASK]")
    # fairseq numbers it after the last piece of its SentencePiece model, which therefore lacks it.
    if tokenizer.id_of("<mask>") is None and len(tokenizer) < bert.config.vocab_size:
        return len(tokenizer)
    return special_id(tokenizer, "<mask>")
