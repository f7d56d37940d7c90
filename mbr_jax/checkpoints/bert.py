"""BERT, RoBERTa and XLM-R as transformers saves them: the encoders inside BLEURT, BERTScore, YiSi and COMET."""

import dataclasses
import functools
import re
from typing import Any

from tokenizers import BertWordPieceTokenizer

from mbr_jax.checkpoints import vocabulary
from mbr_jax.checkpoints.folder import Folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.checkpoints.rename import import_network
from mbr_jax.checkpoints.vocabulary import check_fits, special_id
from mbr_jax.errors import MbrError, parsing
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder import Encoder
from mbr_jax.tokenizers.base import ListedTokenizer, Tokenizer
from mbr_jax.tokenizers.json_file import JsonTokenizer

ROBERTAS = ("roberta", "xlm-roberta")
KINDS = ("bert", *ROBERTAS)
ACTIVATIONS = {"gelu": "gelu_erf", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
BUFFERS = r"embeddings\.(position|token_type)_ids"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bert:
    """All of an encoder but its weights."""

    kind: str
    config: TransformerConfig
    tokenizer: ListedTokenizer
    first_id: int
    last_id: int
    padding_id: int | None
    """Set where positions count on from it."""

    @property
    def max_length(self) -> int:
        return self.config.max_positions - (0 if self.padding_id is None else self.padding_id + 1)


def describe_bert(folder: Folder, precision: str) -> Bert:
    settings = folder.json("config.json")
    if (kind := settings.get("model_type")) not in KINDS:
        raise MbrError(f"its model type is {kind!r}; supported are {', '.join(KINDS)}.")
    with parsing("config.json"):
        config = bert_config(settings, precision)
        padding_id = None if kind == "bert" else position_offset(settings) - 1
    tokenizer = _tokenizer(folder)
    check_fits(tokenizer, config.vocab_size)
    first, last = (special_id(tokenizer, token) for token in end_tokens(tokenizer, kind))
    return Bert(kind=kind, config=config, tokenizer=tokenizer, padding_id=padding_id, first_id=first, last_id=last)


def end_tokens(tokenizer: Tokenizer, kind: str) -> tuple[str, str]:
    """Some BERT networks have XLM-R's vocabulary."""
    like_roberta = kind in ROBERTAS or (kind == "bert" and tokenizer.id_of("[CLS]") is None)
    return ("<s>", "</s>") if like_roberta else ("[CLS]", "[SEP]")


def load_layers(folder: Folder, bert: Bert, count: int) -> Encoder:
    """The first `count` layers. Whatever heads the checkpoint has are left out."""
    config = dataclasses.replace(bert.config, num_layers=count)
    tensors = {bert_name(name): tensor for name, tensor in read_weights(folder).items()}
    ignored = beyond(count, bert.config)
    return import_network(
        functools.partial(Encoder, config, padding_id=bert.padding_id), bert_table(""), tensors, ignored
    )


def beyond(count: int, config: TransformerConfig) -> str:
    """A pattern for all tensors but those of the embeddings and the first `count` layers."""
    deeper = (rf"encoder\.layer\.{layer}\..*" for layer in range(count, config.num_layers))
    return "|".join([BUFFERS, r"(?!embeddings\.|encoder\.).*", *deeper])


def position_offset(settings: dict[str, Any]) -> int:
    """RoBERTa's positions count on from its padding id."""
    return int(settings.get("pad_token_id", 1)) + 1 if settings["model_type"] in ROBERTAS else 0


def _tokenizer(folder: Folder) -> ListedTokenizer:
    """As in the packages that define these metrics, the name of a special token in a text is that token."""
    name = folder.file("tokenizer.json", "vocab.txt", vocabulary.FAIRSEQ_PIECES, "vocab.json").name
    tokenizer = _wordpiece(folder) if name == "vocab.txt" else vocabulary.read_first(folder, name)
    if isinstance(tokenizer, JsonTokenizer):
        tokenizer.recognise_special_tokens()
    return tokenizer


def _wordpiece(folder: Folder) -> ListedTokenizer:
    """By the rules of transformers, which differ a little from those of BLEURT."""
    ids, options = (
        vocabulary.wordpiece_ids(folder, "vocab.txt"),
        vocabulary.optional_json(folder, "tokenizer_config.json"),
    )
    lowercase, strip = options.get("do_lower_case", True), options.get("strip_accents")
    with parsing("vocab.txt"):
        return JsonTokenizer(BertWordPieceTokenizer(ids, lowercase=lowercase, strip_accents=strip).to_str())


def bert_name(name: str) -> str:
    """Without the name of the model around the encoder, and with today's names for a norm's weights."""
    name = re.sub(r"^(bert|bleurt|rembert|roberta|encoder\.model)\.", "", name)
    return re.sub(r"LayerNorm\.beta$", "LayerNorm.bias", re.sub(r"LayerNorm\.gamma$", "LayerNorm.weight", name))


def bert_table(ours: str) -> dict[str, str]:
    """`ours` is the path to the encoder."""
    layer = "encoder.layer.{}"
    table = {
        "embedding.tokens": "embeddings.word_embeddings",
        "embedding.positions": "embeddings.position_embeddings",
        "embedding.segments": "embeddings.token_type_embeddings",
        "embedding.norm": "embeddings.LayerNorm",
        "embedding.projection": "encoder.embedding_hidden_mapping_in",
        **{f"blocks.attention.{name}": f"{layer}.attention.self.{name}" for name in ("query", "key", "value")},
        "blocks.attention.out": f"{layer}.attention.output.dense",
        "blocks.attention_norm": f"{layer}.attention.output.LayerNorm",
        "blocks.feed_forward.up": f"{layer}.intermediate.dense",
        "blocks.feed_forward.down": f"{layer}.output.dense",
        "blocks.feed_forward_norm": f"{layer}.output.LayerNorm",
    }
    return {ours + name: theirs for name, theirs in table.items()}


def bert_config(settings: dict[str, Any], precision: str) -> TransformerConfig:
    activation = settings.get("hidden_act", "gelu")
    if activation not in ACTIVATIONS:
        raise MbrError(f"its hidden_act is {activation!r}; supported are {', '.join(ACTIVATIONS)}.")
    if settings.get("position_embedding_type", "absolute") != "absolute":
        raise MbrError("its position embeddings are not absolute, as those of BERT are.")
    return TransformerConfig(
        vocab_size=int(settings["vocab_size"]),
        width=int(settings["hidden_size"]),
        hidden_size=int(settings["intermediate_size"]),
        num_heads=int(settings["num_attention_heads"]),
        head_size=int(settings["hidden_size"] // settings["num_attention_heads"]),
        num_layers=int(settings["num_hidden_layers"]),
        activation=ACTIVATIONS[activation],  # type: ignore[arg-type]
        norm_first=False,
        norm_epsilon=float(settings.get("layer_norm_eps", 1e-12)),
        positions="learned",
        max_positions=int(settings["max_position_embeddings"]),
        embedding_size=settings.get("embedding_size") or settings.get("input_embedding_size"),
        num_segments=int(settings.get("type_vocab_size", 2)),
        dtype=precision,
    )
