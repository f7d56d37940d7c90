"""The log-probability of given translations."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.native import START_ID
from mbr_jax.corpus.store import TokenPair
from mbr_jax.devices import Layout, Placed, round_up
from mbr_jax.matrix.tiles import TILES_IN_FLIGHT, collected, laid_out, packed_tiles
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.rows import Rows
from mbr_jax.training.likelihood import Pairs, token_losses

WINDOW = 65_536
"""Pairs that are packed together."""
TILE_TOKENS = {True: 1024, False: 8192}
"""Per device and call, on a CPU and elsewhere."""


@jax.jit
def _losses(network: Callable[[], EncoderDecoder], pairs: Pairs, start_id: Int[Array, ""]) -> Float[Array, "B T"]:
    return token_losses(network(), pairs, start_id=start_id)


def log_probs(
    network: Placed[EncoderDecoder],
    pairs: Iterable[TokenPair],
    layout: Layout,
    tick: Callable[[int], object] = int,
    opening: Sequence[int] = (START_ID,),
) -> Float[np.ndarray, " N"]:
    """Of each target given its source and the decoder's `opening`, in nats. `tick` hears of the pairs that are done."""
    results, pairs = [np.zeros(0, np.float32)], iter(pairs)
    placed, (start_id, *given) = network.on(layout.replicated), opening
    while window := list(itertools.islice(pairs, WINDOW)):
        sources, targets = [np.asarray(s) for s, _ in window], [np.array([*given, *t]) for _, t in window]
        started = (
            (places, _losses(placed, jax.device_put(tile, layout.split), start_id))
            for places, tile in _tiles(sources, targets, layout)
        )
        results.append(np.empty(len(window), np.float32))
        for places, losses in collected(started, TILES_IN_FLIGHT):
            results[-1][list(places)] = [-losses[place][len(given) :].sum() for place in places.values()]
            tick(len(places))
    return np.concatenate(results)


def _tiles(sources: list[np.ndarray], targets: list[np.ndarray], layout: Layout) -> Iterator[tuple[Any, Pairs]]:
    """Where each target stands, and the tile. The targets' rows are no wider than they need be: logits cost most."""
    tile_tokens = TILE_TOKENS[layout.on_cpu]
    lengths = np.array([[len(tokens) for tokens in side] for side in (sources, targets)])
    for rows, _, width in packed_tiles(lengths.max(axis=0), layout, tile_tokens):
        height = max(tile_tokens // width, 1) * len(layout)
        needed = max(width // 2, *(lengths[1, row].sum() for row in rows))
        places, packed_targets = laid_out(targets, rows, height, round_up(needed, steps=2))
        sides: Any = laid_out(sources, rows, height, width)[1], packed_targets
        yield places, Pairs(*(Rows(*side) for side in sides))
