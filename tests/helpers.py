import json
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax import nnx
from sacrebleu.metrics import BLEU, CHRF

import mbr_jax
from benchmarks.random_models import Numerals
from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.rows import Rows

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parent.parent
REAL_POOLS = "data/candidates/newstest2021.en-de.t5-small.1000samples.jsonl.gz"
SACREBLEU = {
    "chrf": CHRF(),
    "chrf++": CHRF(word_order=2),
    "sbleu": BLEU(smooth_method="add-k", smooth_value=1, effective_order=True),
}


def records(text):
    return [json.loads(line) for line in text.split("\n") if line]


def logged(workdir, split="train"):
    return [entry for entry in records((workdir / "log.jsonl").read_text()) if entry["split"] == split]


def weights_of(workdir):
    return safetensors.numpy.load((workdir / "model/model.safetensors").read_bytes())


def from_transformers(model):
    return [case for case in records((DATA / "expected.jsonl").read_text("utf-8")) if case["model"] == model]


def double_loop(metric, hypotheses, references):
    return np.array([[metric.sentence_score(hyp, [ref]).score for ref in references] for hyp in hypotheses])


def devices(count):
    return mbr_jax.Layout(tuple(jax.devices("cpu")[:count]))


def toy_model(vocab_size, seed=0):
    """A random transformer whose texts are token ids. Token 1 ends a sequence."""
    config = TransformerConfig(
        vocab_size=vocab_size, width=16, hidden_size=32, num_heads=2, head_size=6, num_layers=1, num_decoder_layers=2
    )
    network = EncoderDecoder(config, nnx.Rngs(seed))
    checkpoint = TranslationCheckpoint(network=network, tokenizer=Numerals(), start_id=0, end_id=1, prefixes={})
    return TranslationModel(checkpoint, "toy")


@jax.jit
def _forward(network, sources, lengths, inputs):
    return network()(Rows.padded(sources, lengths), Rows.padded(inputs, 0 * lengths + inputs.shape[1]))


def forced_log_probs(model, source_ids, targets):
    """[targets, positions, vocabulary], by the decoder that reads whole sequences and has no cache."""
    width = max(map(len, targets))
    inputs = np.array([[model.start_id, *target, *[0] * width][:width] for target in targets])
    sources, lengths = np.tile(source_ids, (len(targets), 1)), np.full(len(targets), len(source_ids))
    logits = np.asarray(_forward(model.network.on(jax.devices()[0]), sources, lengths, inputs), np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def truncated(log_probs, temperature=1.0, epsilon=None, top_k=None, top_p=None):
    """The distribution that a sampling method should draw from, by its definition."""
    probs = np.exp((log_probs - log_probs.max()) / temperature)
    probs /= probs.sum()
    order = np.argsort(-probs)
    count = top_k or len(probs)
    if epsilon is not None:
        count = max((probs >= epsilon).sum(), 1)
    if top_p is not None:
        count = np.searchsorted(np.cumsum(probs[order]), top_p) + 1
    probs[order[count:]] = 0
    return probs / probs.sum()
