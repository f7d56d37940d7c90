"""The log-probability of given translations."""

import itertools
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jaxtyping import Array, Float

from mbr_jax.corpus.store import TokenPair
from mbr_jax.devices import Layout, Placed, round_up
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.rows import Rows
from mbr_jax.training.likelihood import Pairs, token_losses

WINDOW = 65_536
"""Pairs that are sorted by length together."""
TILE_TOKENS = {True: 1024, False: 8192}
"""Per device and call, on a CPU and elsewhere."""


@jax.jit
def _log_probs(network: Callable[[], EncoderDecoder], tokens: Array, lengths: Array) -> Float[Array, " B"]:
    sides = (Rows.padded(tokens[:, side], lengths[:, side]) for side in (0, 1))
    return -token_losses(network(), Pairs(*sides)).sum(axis=1)


def log_probs(
    network: Placed[EncoderDecoder], pairs: Iterable[TokenPair], layout: Layout, tick: Callable[[int], object] = int
) -> Float[np.ndarray, " N"]:
    """Of each target given its source, in nats. `tick` hears of the pairs as they are done."""
    results, pairs = [np.zeros(0, np.float32)], iter(pairs)
    while window := list(itertools.islice(pairs, WINDOW)):
        lengths = np.array([(len(source), len(target)) for source, target in window], np.int32)
        widths = np.array([round_up(length, smallest=8, steps=2) for length in range(lengths.max() + 1)])
        widths = widths[lengths.max(axis=1)]
        tiles = []
        for width in np.unique(widths).tolist():
            rows, members = max(TILE_TOKENS[layout.on_cpu] // width, 1) * len(layout), np.flatnonzero(widths == width)
            for tile in np.split(members, range(rows, len(members), rows)):
                tokens, sizes = np.zeros((rows, 2, width), np.int32), np.zeros((rows, 2), np.int32)
                sizes[: len(tile)] = lengths[tile]
                tokens[np.arange(width) < sizes[..., None]] = np.concatenate([s for i in tile for s in window[i]])
                inputs = jax.device_put((tokens, sizes), layout.split)
                tiles.append((tile, _log_probs(network.on(layout.replicated), *inputs)))
        results.append(np.empty(len(window), np.float32))
        for tile, values in tiles:
            results[-1][tile] = np.asarray(values)[: len(tile)]
            tick(len(tile))
    return np.concatenate(results)
