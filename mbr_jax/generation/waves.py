"""The unit of generation: draws that are decoded together, in step, on one device."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True)
class Order:
    """Some of the draws of one segment."""

    segment: int
    source: list[int]
    draws: range
    max_length: int


class Draw(NamedTuple):
    tokens: list[int]
    """With the end token, unless the draw reached the length limit."""
    log_prob: float


def expected_slots(source_length: int, max_length: int) -> float:
    """A guess at one sample's share of the cache. Too low a guess costs time, and changes no result."""
    return min(1.1 * source_length, max_length)


def split_samples(orders: Sequence[Order], num_lanes: int, batch_size: int, num_slots: int) -> list[list[Order]]:
    """Cuts the orders into waves of about equal work, each within `batch_size` draws and the cache."""
    costs = [
        max(
            expected_slots(len(order.source), order.max_length) + len(order.source) / len(order.draws),
            num_slots / batch_size,
        )
        for order in orders
    ]
    counts = [len(order.draws) for order in orders]
    ends = np.cumsum(np.repeat(costs, counts))
    num_waves = int(np.ceil(ends[-1] / num_slots / num_lanes - 1e-9)) * num_lanes
    wave_of_draw = np.ceil(ends / ends[-1] * num_waves - 1e-9).astype(int)

    waves: dict[int, list[Order]] = {}
    for order, own in zip(orders, np.split(wave_of_draw, np.cumsum(counts)), strict=False):
        for wave, first, count in zip(*np.unique(own, return_index=True, return_counts=True), strict=True):
            waves.setdefault(wave, []).append(dataclasses.replace(order, draws=order.draws[first : first + count]))
    return list(waves.values())


def split_beams(
    orders: Sequence[Order], num_lanes: int, batch_size: int, num_slots: int, beam_size: int
) -> list[list[Order]]:
    """Cuts the orders, each whole, into waves that fit the cache at their worst."""
    worst = max(len(order.source) + beam_size * order.max_length for order in orders)
    size = max(min(num_slots // worst, batch_size // beam_size, -(-len(orders) // num_lanes)), 1)
    return [list(orders[start : start + size]) for start in range(0, len(orders), size)]
