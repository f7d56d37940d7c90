"""Preparing and selecting bitext."""

import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import mbr_jax
from benchmarks.worker import peak_megabytes, serve, timed
from mbr_jax.files.bitext import Bitext, Pair

NOISE = ("misaligned", "untranslated", "misordered", "cut short")
NOISY_SHARE = 0.3


def preparation(files: list[str], vocabulary: str, copies: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, corpus = timed(lambda: mbr_jax.prepare(files * copies, folder, langs="en-de", vocabulary=vocabulary))
    pairs = len(corpus) + sum(corpus.summary["dropped"].values())
    return {"rate": pairs / seconds, "pairs": pairs, "megabytes": peak_megabytes()}


def _spoiled(pairs: list[Pair], seed: int) -> tuple[list[Pair], np.ndarray]:
    """The pairs with noise in some targets, and the kind of each."""
    generator, spoiled, kinds = random.Random(seed), [], []
    for source, target in pairs:
        words = target.split()
        versions = {
            "clean": target,
            "misaligned": generator.choice(pairs)[1],
            "untranslated": source,
            "misordered": " ".join(generator.sample(words, len(words))),
            "cut short": " ".join(words[: len(words) * 2 // 3 + 1]),
        }
        kind = generator.choice(NOISE) if generator.random() < NOISY_SHARE else "clean"
        spoiled.append((source, versions[kind]))
        kinds.append("clean" if versions[kind] == target else kind)
    return spoiled, np.array(kinds)


def selection(files: list[str], shape: dict[str, Any], trusted: int, steps: int, seed: int) -> dict[str, Any]:
    """The chance that a clean pair outranks a noisy one, with the default settings of `select`."""
    pairs = [tuple(" ".join(text.split()) for text in pair) for pair in Bitext(files)]
    random.Random(seed).shuffle(pairs)
    noisy, kinds = _spoiled(pairs[trusted:], seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def prepare(name: str, pairs: list[Pair], **vocabulary: Any) -> None:
            """No filter, so that selection alone meets the noise."""
            (file := folder / f"{name}.tsv").write_text("".join("\t".join(pair) + "\n" for pair in pairs), "utf-8")
            corpus = mbr_jax.prepare(file, folder / name, langs="en-de", max_ratio=250, **vocabulary)
            assert len(corpus) == len(pairs), corpus.summary

        prepare("noisy", noisy, vocab_size=shape["vocab_size"])
        prepare("trusted", pairs[:trusted], vocabulary=folder / "noisy")
        recipe = {"steps": steps, "batch_tokens": 2048, "learning_rate": 0.0015, "warmup_steps": 400}
        mbr_jax.train(folder / "run", data=folder / "noisy", network=mbr_jax.Architecture(**shape), **recipe)
        mbr_jax.select(folder / "noisy", folder / "kept", model=folder / "run", trusted=folder / "trusted")
        gains = np.load(folder / "kept/gains.npy")
    clean = np.sort(gains[kinds == "clean"])
    outranked = 1 - np.searchsorted(clean, gains, "right") / len(clean)
    return {"all": outranked[kinds != "clean"].mean()} | {kind: outranked[kinds == kind].mean() for kind in NOISE}


if __name__ == "__main__":
    serve(globals())
