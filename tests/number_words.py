"""A language pair that a tiny model learns in seconds: strings of number words."""

import random
from pathlib import Path

import mbr_jax

WORDS = dict(
    zip(
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
        ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"],
        strict=True,
    )
)
SHAPE = {"width": 32, "hidden_size": 64, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 1}
NETWORK = mbr_jax.Architecture(**SHAPE)
RECIPE = {"batch_tokens": 256, "row_length": 32, "learning_rate": 0.01, "warmup_steps": 30, "precision": "float32"}
VOCAB_SIZE = 368


def sentences(count, seed):
    generator = random.Random(seed)
    sources = [generator.sample(list(WORDS), generator.randint(2, 5)) for _ in range(count)]
    return [(" ".join(words), " ".join(map(WORDS.get, words))) for words in sources]


def as_tsv(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs)


def write_tsv(path, pairs):
    Path(path).write_text(as_tsv(pairs), "utf-8")
    return path


def flags(**changes):
    """The same recipe for the command line."""
    network = [f"--gin.network.{name}={value}" for name, value in SHAPE.items()]
    return network + [f"--gin.train.{name}={value!r}" for name, value in (RECIPE | changes).items()]
