"""What a metric trains on besides ratings: synthetic pairs with their signals, and text for a teacher to label."""

import array
import random
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from mbr_jax.errors import MbrError, located
from mbr_jax.files.pool_file import pool_of
from mbr_jax.files.rating_files import Paths, number, pair_of, records_of
from mbr_jax.options import check_format
from mbr_jax.pools import Pool
from mbr_jax.ratings import Rating, with_placeholders_marked
from mbr_jax.synthetic import CLASSIFIED, SIGNALS, SYNTHETIC_FORMAT


def read_synthetic(paths: Paths, signals: Sequence[str]) -> tuple[list[Rating], Float[np.ndarray, "N K"]]:
    """Only `signals` must be there. The columns of the others are 0."""
    pairs, values = [], array.array("f")
    for _, where, record in records_of(paths, "Give a file from `mbr-jax metric synthesize`."):
        with located(where):
            check_format("synthetic_format", record.get("synthetic_format", SYNTHETIC_FORMAT), SYNTHETIC_FORMAT)
            pairs.append(pair_of({key: record.get(key) for key in ("candidate", "reference")}))
            for name, size in SIGNALS.items():
                values.extend(_signal(name, record.get(name)) if name in signals else [0] * size)
    return pairs, np.frombuffer(values, np.float32).reshape(len(pairs), -1)


def _signal(name: str, given: object) -> list[float]:
    if not isinstance(given, list) or len(given) != SIGNALS[name]:
        raise MbrError(f'"{name}" is missing or no list of {SIGNALS[name]}; add it, or pass --without {name}.')
    values = [number(value, name) for value in given]
    if name in CLASSIFIED and (min(values) < 0 or abs(sum(values) - 1) > 0.02):
        raise MbrError(f'"{name}" must be probabilities that add up to 1, not {values}.')
    return values


def read_unlabelled(paths: Paths, pairs_per_pool: int, seed: int) -> list[Rating]:
    """The distinct pairs of ratings, synthetic data and pools, each with one reference."""
    given, drawn, lots = [], [], random.Random(seed)  # type: ignore[var-annotated]
    for _, where, record in records_of(paths, 'Each line needs "reference" and "candidate", or "candidates".'):
        with located(where):
            if "candidates" in record:
                drawn.extend(_drawn(pool_of(record), pairs_per_pool, lots))
            else:
                given.append(pair_of(record))
    pairs: dict[tuple[str, str], Rating] = {}
    for pair in with_placeholders_marked(given) + drawn:
        for reference in pair.references:
            pairs.setdefault((pair.candidate, reference), pair._replace(references=(reference,)))
    return list(pairs.values())


def _drawn(pool: Pool, count: int, lots: random.Random) -> Iterator[Rating]:
    """Entries of the pool's utility matrix. All have one source, so that a pool is not split for the dev set."""
    height, width = len(pool.candidates), len(pool.references)
    for entry in lots.sample(range(height * width), min(count, height * width)):
        source = pool.source or max(pool.candidates[:8], key=len)
        yield Rating(pool.candidates[entry // width], (pool.references[entry % width],), np.nan, source)
