"""BERT, RoBERTa, XLM-R and BART as transformers saves them for classifying a pair of texts."""

import dataclasses
import functools

from mbr_jax.checkpoints.bart import describe_bart
from mbr_jax.checkpoints.bart_layout import IGNORED, SHARED, SOURCE, TARGET, bart_table, token_id
from mbr_jax.checkpoints.bert import BUFFERS, bert_name, bert_table, describe_bert
from mbr_jax.checkpoints.bleurt import Marks
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import special_id
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.classifier import BartClassifier, Classifier
from mbr_jax.tokenizers.base import Tokenizer

KINDS = ("bart", "bert", "roberta", "xlm-roberta")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierCheckpoint:
    network: Classifier
    tokenizer: Tokenizer
    marks: Marks


def class_names(folder: Folder) -> list[str]:
    """In the order of the network's outputs."""
    with parsing("config.json"):
        names = folder.json("config.json").get("id2label") or {}
        return [str(names[number]) for number in sorted(names, key=int)]


def load_classifier(folder: Folder, precision: str) -> ClassifierCheckpoint:
    if (kind := folder.json("config.json").get("model_type")) not in KINDS:
        raise MbrError(f"its model type is {kind!r}; supported are {', '.join(KINDS)}.")
    return (_load_bart if kind == "bart" else _load_bert)(folder, precision, len(class_names(folder)))


def _load_bert(folder: Folder, precision: str, num_classes: int) -> ClassifierCheckpoint:
    bert = describe_bert(folder, precision)
    config, between = bert.config, (bert.last_id,) * (1 if bert.first_id == bert.tokenizer.id_of("[CLS]") else 2)
    head = {"pooler": "pooler.dense", "output": "classifier"}
    if bert.padding_id is not None:
        config = dataclasses.replace(config, position_offset=bert.padding_id + 1, max_positions=bert.max_length)
        head = {"pooler": "classifier.dense", "output": "classifier.out_proj"}
    tensors = {bert_name(name): tensor for name, tensor in read_weights(folder).items()}
    build = functools.partial(Classifier, config, num_classes=num_classes)
    network = import_network(build, bert_table("encoder.") | head, tensors, rf"{BUFFERS}|pooler\..*")
    marks = Marks((bert.first_id,), between, (bert.last_id,))
    return ClassifierCheckpoint(network=network, tokenizer=bert.tokenizer, marks=marks)


def _load_bart(folder: Folder, precision: str, num_classes: int) -> ClassifierCheckpoint:
    settings, config, tokenizer = describe_bart(folder, precision)
    tensors = {name.removeprefix("model."): tensor for name, tensor in read_weights(folder).items()}
    for copy in (SHARED, TARGET):
        if copy in tensors:
            tensors.setdefault(SOURCE, tensors[copy])
    table = {ours.replace("blocks.{}", "blocks"): theirs for ours, theirs in bart_table().items()}
    table |= {"pooler": "classification_head.dense", "output": "classification_head.out_proj"}
    start, end = token_id(settings, "decoder_start"), token_id(settings, "eos")
    build = functools.partial(BartClassifier, config, num_classes=num_classes, start_id=start)
    return ClassifierCheckpoint(
        network=import_network(build, table, tensors, IGNORED),
        tokenizer=tokenizer,
        marks=Marks((special_id(tokenizer, "<s>"),), (end, end), (end,)),
    )
