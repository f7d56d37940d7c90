"""Utilities that are a formula over n-gram matches and totals."""

import abc
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import Layout, pad_to, round_up
from mbr_jax.utilities.base import BlockUtility
from mbr_jax.utilities.ngrams import Ngrams, block_matches

HOST_PAIRS = 160**2
"""Up to this size, NumPy finishes a block before a device has been handed it."""

Formula = Callable[[Any, Any, Any, Any], Any]
"""Takes NumPy or `jax.numpy`, then per order the matches, hypothesis totals and reference totals."""


class OverlapUtility(BlockUtility[list[Ngrams]]):
    formula: ClassVar[Formula]

    @abc.abstractmethod
    def prepare(self, texts: Sequence[str]) -> list[Ngrams]: ...

    def block(
        self, prepared: list[Ngrams], hyps: Int[np.ndarray, " H"], refs: Int[np.ndarray, " R"], layout: Layout
    ) -> Float[np.ndarray, "H R"]:
        formula = type(self).formula
        totals = np.array([order.totals for order in prepared], np.float32)
        refs = hyps if np.array_equal(hyps, refs) else refs
        if len(hyps) * len(refs) <= HOST_PAIRS:
            matches = [block_matches(order, hyps, refs, (len(hyps), len(refs)), None) for order in prepared]
            scores = formula(np, np.array(matches, np.float32), totals[:, hyps, None], totals[:, None, refs])
        else:
            shape = round_up(len(hyps), smallest=256, steps=2), round_up(len(refs), smallest=256, steps=2)
            shape = shape[0] + -shape[0] % len(layout), shape[1]
            # NumPy releases the interpreter lock while it sorts and counts.
            matches = list(_threads().map(lambda order: block_matches(order, hyps, refs, shape, layout), prepared))
            sides = (pad_to(totals.T[hyps], shape[0]).T[:, :, None], pad_to(totals.T[refs], shape[1]).T[:, None])
            on_devices = _apply(formula, jax.device_put(matches, layout.split), *sides)
            scores = np.asarray(on_devices)[: len(hyps), : len(refs)].copy()

        same, rows, columns = np.intersect1d(hyps, refs, assume_unique=True, return_indices=True)
        scores[rows, columns] = formula(np, *[totals[:, same]] * 3)
        return scores


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


@functools.partial(jax.jit, static_argnames="formula")
def _apply(
    formula: Formula, matches: list[Int[Array, "H R"]], hyp: Float[Array, "O H 1"], ref: Float[Array, "O 1 R"]
) -> Float[Array, "H R"]:
    return formula(jnp, [order.astype(jnp.float32) for order in matches], list(hyp), list(ref))
