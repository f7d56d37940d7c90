"""Sampling, with equal prefixes decoded once."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.generation.choosers import num_coins
from mbr_jax.generation.stepper import Stepper
from mbr_jax.generation.waves import Draw, Order

STRETCH = 16
"""Positions whose random numbers are made at once."""


def sample_wave(
    stepper: Stepper, orders: Sequence[Order], advance: Callable[[int], object], *, seed: int
) -> list[Draw]:
    """The draws of all orders, in order. `advance` hears how many have just finished."""
    source = np.repeat(np.arange(len(orders)), [len(order.draws) for order in orders])
    limit = np.array([order.max_length for order in orders])[source]
    tokens = np.zeros((len(source), limit.max()), np.int32)
    lengths, log_probs = np.zeros(len(source), int), np.zeros(len(source))
    first = np.searchsorted(source, np.arange(len(orders) + 1))
    coins = np.empty((len(source), STRETCH, num_coins(stepper.model.config.vocab_size)), np.float32)

    # Draws that find no room in the cache start again in a later pass, and get the same tokens.
    while (alive := np.flatnonzero(lengths == 0)).size:
        present = np.unique(source[alive]).tolist()
        stepper.start([orders[i].source for i in present], int(limit.max()))
        prefix = row = np.searchsorted(present, source[alive])
        last = np.full(len(alive), stepper.model.start_id)
        log_probs[alive] = 0.0
        position = 0
        while alive.size:
            order, new_prefix, new_row, column = _share_rows(prefix, last, stepper.chooser.width)
            alive, row, last = alive[order], row[order], last[order]
            leads = column == 0
            if not stepper.has_room(row[leads]):
                kept = slice(max(3 * len(alive) // 4, 1))
                alive, prefix, row, last = alive[kept], prefix[order][kept], row[kept], last[kept]
                continue
            if position % STRETCH == 0:
                for index in np.unique(source[alive]).tolist():
                    coins[first[index] : first[index + 1]] = _coins(seed, orders[index], position, coins.shape[-1])
            seated = np.zeros((new_row[-1] + 1, stepper.chooser.width, coins.shape[-1]), np.float32)
            seated[new_row, column] = coins[alive, position % STRETCH]
            chosen, chosen_log_probs = stepper.extend(row[leads], last[leads], seated)
            tokens[alive, position] = last = chosen[new_row, column]
            log_probs[alive] += chosen_log_probs[new_row, column]
            position += 1

            done = (last == stepper.model.end_id) | (position == limit[alive])
            lengths[alive[done]] = position
            advance(int(done.sum()))
            alive, prefix, row, last = alive[~done], new_prefix[~done], new_row[~done], last[~done]
    return [Draw(ids[:n].tolist(), float(p)) for ids, n, p in zip(tokens, lengths, log_probs, strict=True)]


def _coins(seed: int, order: Order, position: int, count: int) -> Float[np.ndarray, "N S C"]:
    """Uniform numbers that depend on the seed, the segment, the draw and the position alone.

    Philox is a function of its key and counter, and gives eight numbers a count. Made inside the jitted step,
    they would triple the time it takes to compile.
    """
    counter = [order.draws.start * STRETCH * count // 8, 0, 0, position]
    generator = np.random.Generator(np.random.Philox(counter=counter, key=np.array([seed, order.segment], np.uint64)))
    return generator.random((len(order.draws), STRETCH, count), np.float32)


def _share_rows(
    prefix: Int[np.ndarray, " N"], last: Int[np.ndarray, " N"], width: int
) -> tuple[Int[np.ndarray, " N"], ...]:
    """Seats draws with the same prefix and last token in the same rows, `width` to a row.

    Returns the order that sorts the draws, then in that order their longer prefix's id, row and column.
    Prefix ids ascend with the source, so rows stay ordered by source.
    """
    keys = prefix.astype(np.int64) << 32 | last
    order = np.argsort(keys, kind="stable")
    is_new = np.diff(keys[order], prepend=-1) != 0
    longer = np.cumsum(is_new) - 1
    column = (np.arange(len(keys)) - np.flatnonzero(is_new)[longer]) % width
    return order, longer, np.cumsum(column == 0) - 1, column
