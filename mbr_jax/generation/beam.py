"""Beam search with the length penalty of Wu et al. (2016), equation 14, and no coverage penalty."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.generation.choosers import Best
from mbr_jax.generation.stepper import Prefixes, Stepper
from mbr_jax.generation.waves import Draw


def beam_wave(stepper: Stepper, advance: Callable[[int], object], *, beam_size: int, alpha: float) -> list[Draw]:
    """The best `len(order.draws)` translations of each of the stepper's orders, best first.

    At each step the best 2 x `beam_size` continuations are taken: those that end are set aside, and the best
    `beam_size` others go on. A source is done when no live beam could still overtake its results.
    """

    def penalty(length: int) -> float:
        return ((5 + length) / 6) ** alpha

    def rank(draw: Draw) -> float:
        return -draw.log_prob / penalty(len(draw.tokens))

    orders = stepper.orders
    results: list[list[Draw]] = [[] for _ in orders]
    live = {index: [Draw([], 0.0)] for index in range(len(orders))}
    slots = np.zeros((len(orders), 0), np.int32)
    while live:
        slots = np.column_stack([slots, stepper.take(len(slots))])
        tokens, totals = _continuations(stepper, live, slots, 2 * beam_size)
        parents, first_row = [], 0
        for index, beams in list(live.items()):
            wanted, limit, found = len(orders[index].draws), orders[index].max_length, results[index]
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
            settled = len(found) == wanted and rank(found[-1]) <= -best.log_prob / penalty(limit)
            if settled or len(best.tokens) == limit:
                found += [draw for _, draw in going[: wanted - len(found)]]
                del live[index]
                advance(wanted)
            else:
                live[index] = [draw for _, draw in going]
                parents += [row for row, _ in going]
        slots = slots[parents]
    return [draw for found in results for draw in found]


def _continuations(
    stepper: Stepper, live: dict[int, list[Draw]], slots: Int[np.ndarray, "B T"], count: int
) -> tuple[Int[np.ndarray, "B W"], Float[np.ndarray, "B W"]]:
    """The best `count` next tokens of every beam, and the beam's log-probability with each."""
    beams = [beam for own in live.values() for beam in own]
    sources = np.repeat(list(live), [len(own) for own in live.values()])
    last = np.array([beam.tokens[-1] if beam.tokens else stepper.first_token for beam in beams])
    waiting = Prefixes(sources, last, np.full(len(beams), slots.shape[1] - 1), slots)
    chooser = Best(count, stepper.model.barred_ids)
    results = [stepper.step(part, size, chooser) for part, size in stepper.batches(waiting)]
    tokens, log_probs = (np.concatenate(parts)[: len(beams)] for parts in zip(*results, strict=True))
    return tokens, log_probs + np.array([beam.log_prob for beam in beams])[:, None]
