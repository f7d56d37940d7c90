"""The unit of generation: draws whose sources one decoder holds at the same time."""

import dataclasses
from collections.abc import Callable, Sequence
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


def deal(orders: Sequence[Order], num_lanes: int, *, whole: bool) -> list[list[Order]]:
    """Shares of about equal work, longest source first. Unless `whole`, an order may be cut between two shares."""
    orders = sorted(orders, key=lambda order: -len(order.source))
    shares = [orders[lane::num_lanes] for lane in range(num_lanes)]
    if not whole:
        orders = [order for share in shares for order in share]
        counts = [len(order.draws) for order in orders]
        ends = np.cumsum(np.repeat([len(order.source) for order in orders], counts))
        lanes = np.split((ends * num_lanes - 1) // ends[-1], np.cumsum(counts)[:-1])
        shares = [[] for _ in range(num_lanes)]
        for order, own in zip(orders, lanes, strict=True):
            for lane, first, count in zip(*np.unique(own, return_index=True, return_counts=True), strict=True):
                shares[lane].append(dataclasses.replace(order, draws=order.draws[first : first + count]))
    return [sorted(share, key=lambda order: -len(order.source)) for share in shares]


def cut(orders: Sequence[Order], num_slots: int, slots_of: Callable[[Order], int]) -> list[list[Order]]:
    """Waves whose orders together claim at most `num_slots` of the cache."""
    waves: list[list[Order]] = []
    room = 0
    for order in orders:
        if slots_of(order) > room:
            waves.append([])
            room = num_slots
        waves[-1].append(order)
        room -= slots_of(order)
    return waves
