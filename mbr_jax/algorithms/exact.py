"""Exact MBR: equation 3 of Freitag et al. (2022)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.algorithms.base import Block, Problem, Ranking, Search
from mbr_jax.devices import pad_to, round_up


def exact(problem: Problem) -> Search:
    utilities = yield Block(np.arange(problem.num_rows), np.arange(len(problem.counts)))
    height, width = (round_up(size, smallest=64, steps=1 if size <= 1024 else 8) for size in utilities.shape)
    nbest = min(problem.nbest, problem.num_rows)
    expected, rows = _best_means(
        pad_to(utilities, height, width),
        pad_to(problem.counts.astype(np.float32), width),
        np.int32(problem.num_rows),
        np.bool_(problem.exclude_self),
        min(problem.nbest, height),
    )
    return Ranking(np.asarray(rows)[:nbest], np.asarray(expected)[:nbest])


@functools.partial(jax.jit, static_argnames="nbest")
def _best_means(
    utilities: Float[Array, "H R"],
    counts: Float[Array, " R"],
    num_rows: Int[Array, ""],
    exclude_self: Bool[Array, ""],
    nbest: int,
) -> tuple[Float[Array, " K"], Int[Array, " K"]]:
    """The highest weighted row means, and their rows. Among equals `top_k` takes the earliest."""
    height, width = utilities.shape
    weights = counts - exclude_self * jnp.eye(height, width, dtype=jnp.float32)
    total = counts.sum() - exclude_self
    # Scaled so, the whole parts add up without rounding. A mean then does not depend on the order of its
    # terms, and hypotheses that tie in theory tie in float32.
    _, exponent = jnp.frexp(jnp.maximum(jnp.abs(utilities).max(), 2.0**-60) * total)
    scale = jnp.ldexp(jnp.float32(1), 23 - exponent)
    whole = jnp.round(utilities * scale)
    sums = (weights * whole).sum(axis=1) + (weights * (utilities * scale - whole)).sum(axis=1)
    return jax.lax.top_k(jnp.where(jnp.arange(height) < num_rows, sums / scale / total, -jnp.inf), nbest)
