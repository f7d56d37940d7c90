"""Scores a list of pairs with a cross-encoder."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from mbr_jax.devices import Layout
from mbr_jax.matrix.tiles import run_tiles, sorted_tiles
from mbr_jax.utilities.neural import CrossEncoder, Pairs, Tokens, TokenTable, length_of


def score_pairs(
    utility: CrossEncoder,
    texts: Sequence[Tokens],
    pairs: Pairs,
    layout: Layout,
    tile_tokens: int | None,
    advance: Callable[[int], object],
) -> tuple[Float[np.ndarray, " P"], Bool[np.ndarray, " P"]]:
    """Each pair's score, and whether it was cut to the length limit."""
    # Texts that tokenize alike are scored once, and so tie exactly.
    numbers: dict[Tokens, int] = {}
    number = np.array([numbers.setdefault(tokens, len(numbers)) for tokens in texts])
    shape = len(numbers), len(numbers), len(numbers) if utility.needs_source else 1
    keys = np.ravel_multi_index(tuple(number[side] for side in pairs), shape, mode="clip")
    keys, inverse, copies = np.unique(keys, return_inverse=True, return_counts=True)
    pairs = Pairs(*np.unravel_index(keys, shape))
    table = TokenTable.of(list(numbers))
    lengths = np.minimum(length_of(utility.template(table, pairs)), utility.max_length)
    tiles = (
        (which, utility.inputs(table, utility.template(table, pairs.take(np.resize(which, height))), width))
        for which, height, width in sorted_tiles(lengths, utility, layout, tile_tokens)
    )
    scores = np.empty((len(keys), *utility.output_shape), np.float32)
    for which, outputs in run_tiles(utility, tiles, layout):
        scores[which] = outputs[: len(which)]
        advance(int(copies[which].sum()))
    truncated = length_of(utility.template(table, pairs, whole=True)) > utility.max_length
    return scores[inverse], truncated[inverse]
