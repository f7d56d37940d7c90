"""Contrastive data selection (Wang et al., 2018): clean pairs are those that fine-tuning on trusted data helps most."""

import math
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mbr_jax.corpus.store import Corpus, write_corpus
from mbr_jax.devices import Layout, Placed
from mbr_jax.errors import MbrError
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.progress import progress_bar
from mbr_jax.recipes import Selection, Training
from mbr_jax.training.forced import WINDOW, log_probs


def fine_tuning(options: Selection, trusted: Corpus, precision: str | None) -> Training:
    steps = math.ceil(options.epochs * max(trusted.summary["tokens"]) / options.batch_tokens)
    return Training(
        steps=steps,
        warmup_steps=steps // 10,
        schedule="linear",
        learning_rate=options.learning_rate,
        batch_tokens=options.batch_tokens,
        precision=precision,
    )


def gains(corpus: Corpus, base: EncoderDecoder, tuned: EncoderDecoder, *, layout: Layout) -> Float[np.ndarray, " N"]:
    """log P(y | x; tuned) - log P(y | x; base), per target token, so that length does not decide."""
    result, networks = np.empty(len(corpus), np.float32), [Placed(base), Placed(tuned)]
    with progress_bar(2 * len(corpus), "scores") as bar:
        for start in range(0, len(corpus), WINDOW):
            pairs = [corpus[index] for index in range(len(corpus))[start : start + WINDOW]]
            before, after = (log_probs(network, pairs, layout, bar.update) for network in networks)
            result[start : start + WINDOW] = (after - before) / [len(target) for _, target in pairs]
    if not np.isfinite(result).all():
        raise MbrError("a model gives log-probabilities that are NaN or infinite; its weights are damaged.")
    return result


def write_selection(folder: Path, corpus: Corpus, gain: Float[np.ndarray, " N"], keep: float) -> None:
    """The best pairs in their old order, and the gains of all. The earlier pair wins a tie."""
    kept = np.sort(np.argsort(-gain, kind="stable")[: max(round(keep * len(gain)), 1)])
    chunks = ([corpus[index] for index in chunk] for chunk in np.split(kept, range(WINDOW, len(kept), WINDOW)))
    dropped = corpus.summary["dropped"]
    dropped = dropped | {"by selection": dropped.get("by selection", 0) + len(gain) - len(kept)}
    write_corpus(folder, chunks, corpus.vocabulary, corpus.langs, dropped)
    np.save(folder / "gains.npy", gain)
