"""The one step that sampling and beam search are written over: from prefixes on the host to their next tokens."""

import threading
from collections.abc import Iterator, Sequence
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
    """Reads a wave's sources into the decoder's cache, and hands out the rest of its slots.

    It also reads the model's opening up to `first_token`, once for each source, and puts it before every prefix. A
    search therefore knows nothing of forced tokens.
    """

    def __init__(
        self,
        model: TranslationModel,
        decoder: Decoder,
        shapes: Shapes,
        orders: Sequence[Order],
        group: int,
        stop: threading.Event,
    ):
        """`group` neighbours read their sources together: a large group reads less often, but all the sources in it."""
        self.model, self.shapes, self.orders, self.device = model, shapes, orders, decoder.device
        self._decoder, self._group, self._stop = decoder, group, stop
        *given, self.first_token = model.opening
        self.width = round_up(max(order.max_length for order in orders), smallest=256)
        """The length of a list of slots."""
        self._lengths = np.array([len(order.source) for order in orders], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        self._free = np.arange(self._lengths.sum(), decoder.num_slots, dtype=np.int32)
        self._openings = self.take(len(orders) * len(given)).reshape(len(orders), len(given))
        self._table_width = self.width + -(-len(given) // shapes.span) * shapes.span
        self._read_sources()
        for position, token in enumerate(given):
            tokens, positions = np.full(len(orders), token), np.full(len(orders), position)
            for part, size in self.batches(Prefixes(np.arange(len(orders)), tokens, positions, self._openings)):
                decoder.read(self._laid_out(part, size))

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
        used[: self._lengths.sum()] = used[self._openings] = used[slots] = True
        self._free = np.flatnonzero(~used).astype(np.int32)

    def batches(self, prefixes: Prefixes) -> Iterator[tuple[Prefixes, int]]:
        """Cuts any number of prefixes into steps, each with its size."""
        while prefixes.tokens.size:
            size = self.shapes.size_for(prefixes.tokens.size)
            yield Prefixes._make(field[:size] for field in prefixes), size
            prefixes = Prefixes._make(field[size:] for field in prefixes)

    def step(
        self, prefixes: Prefixes, size: int, chooser: Chooser, *arguments: np.ndarray | Array
    ) -> tuple[Int[np.ndarray, "..."], Float[np.ndarray, "..."]]:
        """What `chooser` makes of the logits after `prefixes`, which are padded to `size` rows."""
        if given := self._openings.shape[1]:
            slots = np.hstack([self._openings[prefixes.sources], prefixes.slots])
            prefixes = prefixes._replace(positions=prefixes.positions + given, slots=slots)
        tokens, log_probs = map(np.asarray, self._decoder.step(self._laid_out(prefixes, size), chooser, *arguments))
        if np.isnan(log_probs).any():
            raise MbrError(f"{self.model.name} gave NaN; its weights are damaged, or overflow at this precision.")
        return tokens, log_probs

    def _laid_out(self, prefixes: Prefixes, size: int) -> Step:
        self._check_stop()
        count, band = len(prefixes.tokens), min(self.shapes.band, size)
        slots = pad_to(prefixes.slots, size, self._table_width)
        starts = self._starts[prefixes.sources]
        bounds = np.column_stack([starts, starts + self._lengths[prefixes.sources]])
        arrays = (
            pad_to(prefixes.tokens.astype(np.int32), size),
            pad_to(prefixes.positions.astype(np.int32), size),
            pad_to(slots[np.arange(count), prefixes.positions], size, value=self._decoder.num_slots),
            slots.reshape(size // band, band, -1, self.shapes.span),
            pad_to(bounds, size),
            _pages_of_groups(bounds, min(self._group, size), size, self.model.config.max_positions),
        )
        return Step._make(arrays)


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
