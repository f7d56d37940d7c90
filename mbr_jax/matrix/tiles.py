"""Runs a neural utility's network over many inputs, in tiles of similar length, sharded over the devices."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, Int

from mbr_jax.devices import Layout, round_up
from mbr_jax.utilities.neural import NeuralUtility

CPU_TILE_TOKENS = 2048
ACCELERATOR_TILE_TOKENS = 65_536
FINEST_STEPS = 16
TILES_IN_FLIGHT = 3

# What a compilation is worth in arithmetic: about half a second of either kind of device.
CPU_COMPILE_FLOPS = 2e11
ACCELERATOR_COMPILE_FLOPS = 2e14

Label = TypeVar("Label")


def run_tiles(
    utility: NeuralUtility,
    lengths: Int[np.ndarray, " P"],
    inputs_of: Callable[[Int[np.ndarray, " B"], int], tuple[np.ndarray, ...]],
    layout: Layout,
    tile_tokens: int | None,
) -> Iterator[tuple[Int[np.ndarray, " B"], np.ndarray]]:
    """The numbers of each tile's inputs, and their outputs. `inputs_of` lays out those inputs at a width."""
    network = utility.network.on(layout.replicated)
    started = (
        (which, utility.forward(network, *jax.device_put(inputs_of(np.resize(which, height), width), layout.split)))
        for which, height, width in _tiles(np.minimum(lengths, utility.max_length), utility, layout, tile_tokens)
    )
    return ((which, outputs[: len(which)]) for which, outputs in collected(started, TILES_IN_FLIGHT))


def collected(started: Iterable[tuple[Label, Array]], in_flight: int) -> Iterator[tuple[Label, np.ndarray]]:
    """Fetches each result late, so that the host lays out the next tiles while the devices work."""
    running: collections.deque[tuple[Label, Array]] = collections.deque()
    started = iter(started)
    while True:
        running.extend(itertools.islice(started, in_flight - len(running)))
        if not running:
            return
        label, result = running.popleft()
        yield label, np.asarray(result)


def _tiles(
    lengths: Int[np.ndarray, " P"], utility: NeuralUtility, layout: Layout, tile_tokens: int | None
) -> Iterator[tuple[Int[np.ndarray, " B"], int, int]]:
    """The inputs, height and width of each tile.

    Longest first, and a tile with room left takes the next shorter inputs, so only the last is not full.
    """
    compile_flops = CPU_COMPILE_FLOPS if layout.on_cpu else ACCELERATOR_COMPILE_FLOPS
    # With s widths to a doubling of length, padding costs in proportion to 1/s, and compiling to s.
    compilations = float(lengths.sum()) * utility.flops_per_token / len(layout) / compile_flops
    steps = min(round_up(round(compilations**0.5)), FINEST_STEPS)
    if tile_tokens is None:
        # Larger tiles multiply a little faster, but only a large job has enough inputs of each length for them.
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
