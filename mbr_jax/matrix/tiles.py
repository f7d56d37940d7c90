"""Runs a network in tiles that are sharded over the devices, and cuts its inputs into such."""

import bisect
import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, Int

from mbr_jax.devices import Layout, round_up
from mbr_jax.utilities.neural import CrossEncoder, NeuralUtility

CPU_TILE_TOKENS = 2048
ACCELERATOR_TILE_TOKENS = 65_536
FINEST_STEPS = 16
TILES_IN_FLIGHT = 3
PACKED_WIDTH = 128
ATTENTION_WIDTH = 1024
"""Wider rows pack more tightly, but at about this width attention doubles their cost."""

# What a compilation is worth in arithmetic: about half a second of either kind of device.
CPU_COMPILE_FLOPS = 2e11
ACCELERATOR_COMPILE_FLOPS = 2e14

Label = TypeVar("Label")


def run_tiles(
    utility: NeuralUtility, tiles: Iterable[tuple[Label, tuple[np.ndarray, ...]]], layout: Layout
) -> Iterator[tuple[Label, np.ndarray]]:
    """Each tile's label, with the network's output for its inputs."""
    network = utility.network.on(layout.replicated)
    started = ((label, utility.forward(network, *jax.device_put(inputs, layout.split))) for label, inputs in tiles)
    return collected(started, TILES_IN_FLIGHT)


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


def sorted_tiles(
    lengths: Int[np.ndarray, " P"], utility: CrossEncoder, layout: Layout, tile_tokens: int | None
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


def packed_tiles(
    lengths: Int[np.ndarray, " P"], layout: Layout, tile_tokens: int | None
) -> Iterator[tuple[list[list[int]], int, int]]:
    """The inputs of each row of each tile, and its height and width. Hardly any padding, in very few shapes."""
    tile_tokens = tile_tokens or (CPU_TILE_TOKENS if layout.on_cpu else ACCELERATOR_TILE_TOKENS) // 2
    waiting: dict[int, list[int]] = collections.defaultdict(list)
    for number, length in enumerate(lengths.tolist()):
        waiting[length].append(number)
    while counts := {length: len(numbers) for length, numbers in waiting.items() if numbers}:
        narrowest = max(round_up(max(counts)), PACKED_WIDTH)
        options = []
        for width in (narrowest, 2 * narrowest):
            most = max(tile_tokens // width, 1)
            rows = filled(counts, most * len(layout), width)
            height = min(round_up(-(-len(rows) // len(layout))), most) * len(layout)
            cost = height * width * (1 + width / ATTENTION_WIDTH)
            options.append((cost / sum(map(sum, rows)), height, width, rows))
        _, height, width, rows = min(options)
        yield [[waiting[length].pop() for length in row] for row in rows], height, width


def filled(counts: dict[int, int], height: int, width: int) -> list[list[int]]:
    """The lengths in each row: always the longest that still fits."""
    counts, lengths = counts.copy(), sorted(counts)
    rows: list[list[int]] = []
    while lengths and len(rows) < height:
        row, room = [], width
        while place := bisect.bisect_right(lengths, room):
            row.append(length := lengths[place - 1])
            room -= length
            counts[length] -= 1
            if not counts[length]:
                lengths.pop(place - 1)
        rows.append(row)
    return rows


def laid_out(
    inputs: Sequence[Int[np.ndarray, " T"]], rows: list[list[int]], height: int, width: int
) -> tuple[dict[int, tuple[int, slice]], tuple[np.ndarray, ...]]:
    """Where each text stands, and the fields of `Rows`."""
    tokens, positions, sentences = np.zeros((3, height, width), np.int32)
    places = {}
    for row, texts in enumerate(rows):
        start = 0
        for number, text in enumerate(texts, 1):
            places[text] = place = row, slice(start, start := start + len(inputs[text]))
            tokens[place], positions[place], sentences[place] = inputs[text], np.arange(len(inputs[text])), number
    return places, (tokens, positions, sentences)
