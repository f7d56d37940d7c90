"""The one step that sampling and beam search are written over: from prefixes on the host to their next tokens."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import pad_to, round_up
from mbr_jax.errors import MbrError
from mbr_jax.generation.choosers import Chooser
from mbr_jax.generation.decoder import Decoder
from mbr_jax.generation.model import TranslationModel
from mbr_jax.generation.shapes import Shapes
from mbr_jax.generation.waves import Order
from mbr_jax.nn.cache import PAGE
from mbr_jax.nn.encoder_decoder import Step


class Stopped(Exception):
    """The run was interrupted, or failed on another device."""


class Prefixes(NamedTuple):
    """Ordered by source. Self-attention costs least if neighbours also have similar lengths."""

    sources: Int[np.ndarray, " B"]
    tokens: Int[np.ndarray, " B"]
    """The last token of each."""
    positions: Int[np.ndarray, " B"]
    slots: Int[np.ndarray, "B T"]
    """The cache slot of each token. The last is a fresh one."""


class Stepper:
    """Reads a wave's sources into the decoder's cache, and hands out the rest of its slots."""

    def __init__(
        self, model: TranslationModel, decoder: Decoder, shapes: Shapes, orders: Sequence[Order], stop: threading.Event
    ):
        self.model, self.shapes, self.orders, self.device = model, shapes, orders, decoder.device
        self._decoder, self._stop = decoder, stop
        self.width = round_up(max(order.max_length for order in orders), smallest=256)
        """The length of a list of slots."""
        self._lengths = np.array([len(order.source) for order in orders], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        self._free = np.arange(self._lengths.sum(), decoder.num_slots, dtype=np.int32)
        self._read_sources()

    def _read_sources(self) -> None:
        waiting = np.argsort(-self._lengths, kind="stable")
        while waiting.size:
            self._check_stop()
            width = round_up(self._lengths[waiting[0]], smallest=64)
            count = max(self.shapes.source_tokens // width, 1)
            batch, waiting = waiting[:count], waiting[count:]
            tokens = np.stack([pad_to(np.array(self.orders[i].source, np.int32), width) for i in batch.tolist()])
            lengths = pad_to(self._lengths[batch], count)
            positions = np.arange(width, dtype=np.int32)
            slots = pad_to(self._starts[batch], count)[:, None] + positions
            slots[positions >= lengths[:, None]] = self._decoder.num_slots
            self._decoder.read_sources(pad_to(tokens, count), lengths, slots)

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    @property
    def num_free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> Int[np.ndarray, " B"]:
        fresh, self._free = self._free[:count], self._free[count:]
        return fresh

    def free_all_but(self, slots: np.ndarray) -> None:
        used = np.zeros(self._decoder.num_slots, bool)
        used[: self._lengths.sum()] = used[slots] = True
        self._free = np.flatnonzero(~used).astype(np.int32)

    def step(
        self, prefixes: Prefixes, size: int, group: int, chooser: Chooser, *arguments: np.ndarray | Array
    ) -> tuple[Int[np.ndarray, "..."], Float[np.ndarray, "..."]]:
        """What `chooser` makes of the logits after `prefixes`, which are padded to `size` rows.

        `group` neighbours read their sources together: a large group reads less often, but all the sources in it.
        """
        self._check_stop()
        count, band = len(prefixes.tokens), min(self.shapes.band, size)
        slots = pad_to(prefixes.slots, size, self.width)
        starts = self._starts[prefixes.sources]
        bounds = np.column_stack([starts, starts + self._lengths[prefixes.sources]])
        arrays = (
            pad_to(prefixes.tokens.astype(np.int32), size),
            pad_to(prefixes.positions.astype(np.int32), size),
            pad_to(slots[np.arange(count), prefixes.positions], size, value=self._decoder.num_slots),
            slots.reshape(size // band, band, -1, self.shapes.span),
            pad_to(bounds, size),
            _pages_of_groups(bounds, min(group, size), size, self.model.config.max_positions),
        )
        tokens, log_probs = map(np.asarray, self._decoder.step(Step._make(arrays), chooser, *arguments))
        if np.isnan(log_probs).any():
            raise MbrError(f"{self.model.name} gave NaN; its weights are damaged, or overflow at this precision.")
        return tokens, log_probs


def _pages_of_groups(bounds: Int[np.ndarray, "B 2"], group: int, size: int, longest: int) -> Int[np.ndarray, "G U"]:
    """For each `group` consecutive rows, the pages that their sources touch, each once."""
    first, end = bounds[:, 0] // PAGE, (bounds[:, 1] - 1) // PAGE + 1
    owner = np.arange(len(bounds)) // group
    first[1:] = np.maximum(first[1:], end[:-1] * (owner[1:] == owner[:-1]))
    counts = end - first
    before = np.cumsum(counts) - counts
    row = np.repeat(np.arange(len(bounds)), counts)
    entry = np.arange(len(row))
    pages = np.full((size // group, group * (longest // PAGE + 2)), -1, np.int32)
    pages[owner[row], entry - before[owner[row] * group]] = first[row] + entry - before[row]
    return pages
