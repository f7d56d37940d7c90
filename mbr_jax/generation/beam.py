"""Beam search with the length penalty of Wu et al. (2016), equation 14, and no coverage penalty."""

from collections.abc import Callable, Sequence

import numpy as np

from mbr_jax.generation.stepper import Stepper
from mbr_jax.generation.waves import Draw, Order


def beam_wave(
    stepper: Stepper, orders: Sequence[Order], advance: Callable[[int], object], *, beam_size: int, alpha: float
) -> list[Draw]:
    """The best `len(order.draws)` translations of each order, best first.

    At each step the best 2 x `beam_size` continuations are taken: those that end are set aside, and the
    best `beam_size` others go on. A source is done when no live beam could still overtake its results.
    """

    def penalty(length: int) -> float:
        return ((5 + length) / 6) ** alpha

    def rank(draw: Draw) -> float:
        return -draw.log_prob / penalty(len(draw.tokens))

    limits = [order.max_length for order in orders]
    stepper.start([order.source for order in orders], max(limits))
    results: list[list[Draw]] = [[] for _ in orders]
    live = {index: [Draw([], 0.0)] for index in range(len(orders))}
    parents, last = list(live), [stepper.model.start_id] * len(orders)
    while live:
        tokens, log_probs = stepper.extend(np.array(parents), np.array(last), np.zeros((len(last), 0, 0), np.float32))
        totals = log_probs + np.array([beam.log_prob for beams in live.values() for beam in beams])[:, None]
        parents, last, first_row = [], [], 0
        for index, beams in list(live.items()):
            wanted, found = len(orders[index].draws), results[index]
            going: list[tuple[int, Draw]] = []
            own = totals[first_row : first_row + len(beams)]
            for cell in np.argsort(-own, axis=None, kind="stable")[: 2 * beam_size].tolist():
                beam, column = divmod(cell, own.shape[1])
                draw = Draw([*beams[beam].tokens, int(tokens[first_row + beam, column])], float(own[beam, column]))
                if draw.tokens[-1] == stepper.model.end_id:
                    found.append(draw)
                elif len(going) < beam_size:
                    going.append((first_row + beam, draw))
            first_row += len(beams)
            found[:] = sorted(found, key=rank)[:wanted]

            best = going[0][1]
            settled = len(found) == wanted and rank(found[-1]) <= -best.log_prob / penalty(limits[index])
            if settled or len(best.tokens) == limits[index]:
                found += [draw for _, draw in going[: wanted - len(found)]]
                del live[index]
                advance(wanted)
            else:
                live[index] = [draw for _, draw in going]
                parents += [row for row, _ in going]
                last += [draw.tokens[-1] for _, draw in going]
    return [draw for found in results for draw in found]
