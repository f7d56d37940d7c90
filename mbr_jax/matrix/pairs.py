"""Runs a cross-encoder over a list of pairs, in tiles of similar length, sharded over the devices."""

import collections
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.devices import Layout, round_up
from mbr_jax.utilities.base import CrossEncoder, TokenTable

CPU_TILE_TOKENS = 2048
ACCELERATOR_TILE_TOKENS = 65_536
FINEST_STEPS = 16
TILES_IN_FLIGHT = 3
"""The host lays out the next tiles while the devices work."""

# What a compilation is worth in arithmetic: about half a second of either kind of device.
CPU_COMPILE_FLOPS = 2e11
ACCELERATOR_COMPILE_FLOPS = 2e14


def score_pairs(
    utility: CrossEncoder,
    texts: Sequence[tuple[int, ...]],
    hyps: Int[np.ndarray, " P"],
    refs: Int[np.ndarray, " P"],
    layout: Layout,
    tile_tokens: int | None,
    advance: Callable[[int], object],
) -> tuple[Float[np.ndarray, " P"], Bool[np.ndarray, " P"]]:
    """Each pair's score, and whether it was cut to the length limit."""
    # Texts that tokenize alike are scored once, and so tie exactly.
    numbers: dict[tuple[int, ...], int] = {}
    number = np.array([numbers.setdefault(tokens, len(numbers)) for tokens in texts])
    keys, inverse, copies = np.unique(number[hyps] * len(numbers) + number[refs], False, True, True)
    hyps, refs = np.divmod(keys, len(numbers))
    table = TokenTable.of(list(numbers))
    lengths = utility.pair_lengths(table, hyps, refs)

    network = utility.network.on(layout.replicated)
    scores = np.empty(len(keys), np.float32)
    running: collections.deque[tuple[np.ndarray, Array]] = collections.deque()

    def collect() -> None:
        pairs, result = running.popleft()
        scores[pairs] = np.asarray(result)[: len(pairs)]
        advance(int(copies[pairs].sum()))

    for pairs, height, width in _tiles(np.minimum(lengths, utility.max_length), utility, layout, tile_tokens):
        padded = np.resize(pairs, height)
        inputs = jax.device_put(utility.encode(table, hyps[padded], refs[padded], width), layout.split)
        running.append((pairs, utility.forward(network, *inputs)))
        if len(running) == TILES_IN_FLIGHT:
            collect()
    while running:
        collect()
    return scores[inverse], (lengths > utility.max_length)[inverse]


def _tiles(
    lengths: Int[np.ndarray, " P"], utility: CrossEncoder, layout: Layout, tile_tokens: int | None
) -> Iterator[tuple[Int[np.ndarray, " B"], int, int]]:
    """The pairs, height and width of each tile.

    Longest first, and a tile with room left takes the next shorter pairs, so only the last is not full.
    """
    compile_flops = CPU_COMPILE_FLOPS if layout.on_cpu else ACCELERATOR_COMPILE_FLOPS
    # With s widths to a doubling of length, padding costs in proportion to 1/s, and compiling to s.
    compilations = float(lengths.sum()) * utility.flops_per_token / len(layout) / compile_flops
    steps = min(round_up(round(compilations**0.5)), FINEST_STEPS)
    if tile_tokens is None:
        # Larger tiles multiply a little faster, but only a large job has enough pairs of each length for them.
        largest = CPU_TILE_TOKENS if layout.on_cpu else ACCELERATOR_TILE_TOKENS
        tile_tokens = largest if steps == FINEST_STEPS else largest // 2

    order = np.argsort(-lengths, kind="stable")
    while order.size:
        width = min(round_up(lengths[order[0]], smallest=4 if steps > 1 else 32, steps=steps), utility.max_length)
        rows = max(tile_tokens // width, 1)
        needed = round_up(-(-len(order) // len(layout)))
        spare_flops = (rows - needed) * width * utility.flops_per_token
        if spare_flops > (0 if len(order) == len(lengths) else compile_flops / 4):
            rows = needed
        yield order[: rows * len(layout)], rows * len(layout), width
        order = order[rows * len(layout) :]
