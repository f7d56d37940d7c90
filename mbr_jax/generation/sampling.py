"""Sampling as a queue of draws: each step takes as many from its head as fill a batch.

Draws with equal prefixes stand together and share a row. One that ends makes room for the next at once, and one
that finds no room in the cache starts again later; either way it gets the same tokens.
"""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Int

from mbr_jax.devices import pad_to
from mbr_jax.generation.choosers import SEATS_PER_ROW, Sampler, toss_coins
from mbr_jax.generation.stepper import Prefixes, Stepper
from mbr_jax.generation.waves import Draw


def sample_wave(stepper: Stepper, advance: Callable[[int], object], *, sampler: Sampler, seed: int) -> list[Draw]:
    """The draws of all the stepper's orders, in order. `advance` hears how many have just finished."""
    queue = _Queue(stepper, sampler, seed)
    while queue.draws.size:
        advance(queue.step())
    rows = zip(queue.tokens, queue.lengths, queue.log_probs, strict=True)
    return [Draw(tokens[1 : length + 1].tolist(), float(log_prob)) for tokens, length, log_prob in rows]


class _Queue:
    """Draws nearer the head are stepped at least as often, so the queue stays ordered by source and by length."""

    def __init__(self, stepper: Stepper, sampler: Sampler, seed: int):
        self._stepper, self._sampler = stepper, sampler
        self._seed = jax.device_put(np.uint32(seed), stepper.device)
        orders = stepper.orders
        self._sources = np.repeat(np.arange(len(orders)), [len(order.draws) for order in orders])
        self._segments = np.array([order.segment for order in orders])[self._sources]
        self._numbers = np.concatenate([order.draws for order in orders])
        self._limits = np.array([order.max_length for order in orders])[self._sources]

        count = len(self._sources)
        self.tokens = np.zeros((count, stepper.width + 1), np.int32)
        self.tokens[:, 0] = stepper.first_token
        self.lengths, self.log_probs = np.zeros(count, int), np.zeros(count)
        self._slots = np.zeros((count, stepper.width), np.int32)

        self.draws = np.arange(count)
        self._leads = _changes(self._sources)
        """Whether each draw of the queue has another prefix than the one before it."""
        self._most_rows = stepper.shapes.batch_size

    def step(self) -> int:
        """Adds a token to the draws at the head, and returns how many of them that finishes."""
        size, rows = self._seat()
        draws, leaders = self.draws[: len(rows)], self.draws[: len(rows)][self._leads[: len(rows)]]
        self._slots[draws, self.lengths[draws]] = self._stepper.take(len(leaders))[rows]
        positions = self.lengths[leaders]
        slots = self._slots[leaders, : positions.max() + 1]
        prefixes = Prefixes(self._sources[leaders], self.tokens[leaders, positions], positions, slots)

        # One shape for steps of all sizes, since the generator is slow to compile.
        identities = np.column_stack([self._segments[draws], self._numbers[draws], self.lengths[draws]])
        identities = pad_to(identities.astype(np.uint32), SEATS_PER_ROW * self._stepper.shapes.sizes[-1])
        coins = toss_coins(self._seed, identities, self._stepper.model.vocab_size)
        seats = pad_to(rows.astype(np.int32), SEATS_PER_ROW * size)
        chosen = self._stepper.step(prefixes, size, self._sampler, seats, coins)
        tokens, log_probs = (values[: len(draws)] for values in chosen)

        self.lengths[draws] += 1
        self.tokens[draws, self.lengths[draws]] = tokens
        self.log_probs[draws] += log_probs
        going = (tokens != self._stepper.model.end_id) & (self.lengths[draws] < self._limits[draws])
        branches = (rows << 32 | tokens)[going]
        order = np.argsort(branches, kind="stable")
        self._leads[len(draws) : len(draws) + 1] = True
        self._leads = np.concatenate([_changes(branches[order]), self._leads[len(draws) :]])
        self.draws = np.concatenate([draws[going][order], self.draws[len(draws) :]])
        return len(draws) - len(order)

    def _seat(self) -> tuple[int, Int[np.ndarray, " N"]]:
        """The size of the next step, and the row of each draw that takes part."""
        stepper = self._stepper
        self._most_rows = min(self._most_rows + 1, stepper.shapes.batch_size)
        while True:
            rows = np.cumsum(self._leads[: SEATS_PER_ROW * stepper.shapes.batch_size], dtype=np.int64) - 1
            rows = rows[rows < self._most_rows]
            size = stepper.shapes.size_for(max(int(rows[-1]) + 1, -(-len(rows) // SEATS_PER_ROW)))
            rows = rows[rows < size][: SEATS_PER_ROW * size]
            if stepper.num_free <= rows[-1]:
                self._collect_slots()
            if stepper.num_free > rows[-1]:
                return size, rows
            self._most_rows = max(3 * (int(rows[-1]) + 1) // 4, 1)
            self._restart(int(np.searchsorted(rows, self._most_rows)))

    def _collect_slots(self) -> None:
        begun = self.draws[self.lengths[self.draws] > 0]
        self._stepper.free_all_but(self._slots[begun][np.arange(self._stepper.width) < self.lengths[begun, None]])

    def _restart(self, first: int) -> None:
        """Sends the draws from place `first` of the queue back to their beginning."""
        draws = self.draws[first:]
        self.lengths[draws] = self.log_probs[draws] = 0
        self._leads[first:] = _changes(self._sources[draws])


def _changes(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=-1) != 0
