"""The likelihood of packed pairs under a translation network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.native import START_ID
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.mode import INFERENCE, Mode
from mbr_jax.nn.rows import Rows
from mbr_jax.training.update import Sums


class Pairs(NamedTuple):
    """A source and its target have the same row and sentence number."""

    sources: Rows
    targets: Rows


def token_losses(
    network: EncoderDecoder,
    pairs: Pairs,
    mode: Mode = INFERENCE,
    smoothing: float = 0.0,
    start_id: Int[Array, ""] | int = START_ID,
) -> Float[Array, "B T"]:
    """Cross-entropy in nats, 0 on padding. `smoothing` is the probability that is spread over the whole vocabulary."""
    logits = network(pairs.sources, pairs.targets.shifted(start_id), mode)
    right = jnp.take_along_axis(logits, pairs.targets.tokens[..., None], axis=-1)[..., 0]
    if smoothing:
        right = (1 - smoothing) * right + smoothing * logits.mean(axis=-1)
    return jnp.where(pairs.targets.sentences > 0, jax.nn.logsumexp(logits, axis=-1) - right, 0)


def translation_loss(network: EncoderDecoder, pairs: Pairs, mode: Mode, *, smoothing: float = 0.0) -> Sums:
    sentences = pairs.targets.sentences
    return {
        "loss": token_losses(network, pairs, mode, smoothing).sum(),
        **dict.fromkeys(("terms", "tokens"), (sentences > 0).sum()),
        "examples": sentences.max(axis=1).sum(),
    }
