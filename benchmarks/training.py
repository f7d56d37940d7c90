"""Our side of the training benchmarks."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

import mbr_jax
from benchmarks.worker import serve, timed
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.parameters import Skeleton, parameters_of
from mbr_jax.nn.rows import Rows
from mbr_jax.recipes import Optimization
from mbr_jax.training.likelihood import Pairs, translation_loss
from mbr_jax.training.update import Updater

ROW_LENGTH = 256


def flops_per_pair(shape: dict[str, Any], source: float, target: float) -> float:
    """Of the matrix products that a pair of these lengths needs, forward and backward. Padding earns nothing."""
    width, encoders, decoders = shape["width"], shape["num_layers"], shape["num_decoder_layers"]
    feed_forward = 2 * shape["hidden_size"]
    of_source = encoders * (4 * width + feed_forward + 2 * source) + decoders * 2 * width
    of_target = decoders * (6 * width + feed_forward + target + 2 * source) + shape["vocab_size"]
    return 6 * width * (source * of_source + target * of_target)


def whole_run(shape: dict[str, Any], corpus: str, batch_tokens: int, steps: int) -> dict[str, Any]:
    """`train` itself, with its reading and packing, by its own log. The first step is the warm-up."""
    settings = {"data": corpus, "network": mbr_jax.Architecture(**shape), "batch_tokens": batch_tokens}
    with tempfile.TemporaryDirectory() as folder:
        mbr_jax.train(folder, steps=steps + 1, log_every=steps + 1, **settings)
        log = [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]
    rate = steps / sum(np.diff([entry["step"] for entry in log]) / [entry["tokens_per_second"] for entry in log[1:]])
    summary = mbr_jax.Corpus(corpus).summary
    source, target = np.divide(summary["tokens"], summary["pairs"])
    return {"rate": rate, "gflops": rate / target * flops_per_pair(shape, source, target) / 1e9}


def random_steps(shape: dict[str, Any], length: int, batch_tokens: int, steps: int) -> dict[str, Any]:
    """The trainer's step in bfloat16, on one device and packed random sentences of one length. It needs no grain."""
    architecture = mbr_jax.Architecture(**shape)
    build = functools.partial(EncoderDecoder, TransformerConfig.of(architecture, shape["vocab_size"], "bfloat16"))
    sentences, positions = np.divmod(np.arange(ROW_LENGTH), length)
    real = sentences < ROW_LENGTH // length
    tokens = np.random.default_rng(0).integers(3, shape["vocab_size"], (2, -(-batch_tokens // ROW_LENGTH), ROW_LENGTH))
    batch = Pairs(*(Rows(*np.int32(real * np.broadcast_arrays(side, positions, sentences + 1))) for side in tokens))

    update = Updater(Skeleton(build), translation_loss, Optimization(), batch, mbr_jax.Layout.local(1))
    state, sums = update(update.begin(parameters_of(build(nnx.Rngs(jax.random.key(0, impl="rbg"))))), [batch], 0)
    jax.block_until_ready(state)

    def run() -> None:
        nonlocal state, sums
        for step in range(steps):
            state, sums = update(state, [batch], step + 1)
        assert np.isfinite(sums["loss"][0])

    seconds = timed(run)[0]
    rate = steps * int(sums["tokens"][0]) / seconds
    return {"rate": rate, "gflops": rate / length * flops_per_pair(shape, length, length) / 1e9}


if __name__ == "__main__":
    serve(globals())
