"""Runs the decoder on one device, for any number of prefixes, in a few fixed shapes."""

import dataclasses
import functools
import threading
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from mbr_jax.devices import pad_to, round_up
from mbr_jax.errors import MbrError
from mbr_jax.generation.choosers import Chooser
from mbr_jax.generation.decoder import Decoder
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.cache import PAGE
from mbr_jax.nn.encoder_decoder import Step


@dataclasses.dataclass(frozen=True)
class Shapes:
    """The batch shapes that suit a kind of device."""

    rows: tuple[int, ...]
    """Prefixes in one step, ascending."""
    overhead: int
    """What a step costs whatever its size, mostly to read the weights, counted in rows."""
    source_tokens: int
    """Tokens in one call of the encoder."""
    batch_size: int
    """Draws in flight by default."""


CPU_SHAPES = Shapes(rows=(8, 16, 32, 64, 128, 256), overhead=24, source_tokens=128, batch_size=1024)
ACCELERATOR_SHAPES = Shapes(rows=(64, 512, 4096), overhead=768, source_tokens=4096, batch_size=8192)


def shapes_for(device: jax.Device) -> Shapes:
    return CPU_SHAPES if device.platform == "cpu" else ACCELERATOR_SHAPES


class Stopped(Exception):
    """The run was interrupted, or failed on another device."""


class Stepper:
    """The live prefixes: rows of equal length, ordered by source."""

    def __init__(
        self, model: TranslationModel, decoder: Decoder, chooser: Chooser, rows_per_source: int, stop: threading.Event
    ):
        self.model, self.chooser = model, chooser
        self._decoder, self._num_slots, self._stop = decoder, decoder.num_slots, stop
        # Rows that read their sources together. A large group reads less often, but all the sources in it.
        self._group = 64 if rows_per_source >= 256 else 16 if rows_per_source >= 32 else 4
        self._shapes = shapes_for(decoder.device)

    def start(self, sources: Sequence[Sequence[int]], max_length: int) -> None:
        """Forgets all prefixes and begins with an empty one for each source."""
        self._lengths = np.array([len(source) for source in sources], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        self._width = round_up(max_length, smallest=256)
        self._sources = np.arange(len(sources))
        self._slots = np.zeros((len(sources), 0), np.int32)
        self._free = np.arange(self._lengths.sum(), self._num_slots, dtype=np.int32)
        self._encode(sources)

    def _encode(self, sources: Sequence[Sequence[int]]) -> None:
        order = np.argsort(-self._lengths, kind="stable")
        while order.size:
            width = round_up(self._lengths[order[0]], smallest=64)
            count = max(self._shapes.source_tokens // width, 1)
            batch, order = order[:count], order[count:]
            tokens = np.stack([pad_to(np.array(sources[index], np.int32), width) for index in batch.tolist()])
            lengths = pad_to(self._lengths[batch], count)
            positions = np.arange(width, dtype=np.int32)
            slots = pad_to(self._starts[batch], count)[:, None] + positions
            slots[positions >= lengths[:, None]] = self._num_slots
            self._decoder.read_sources(pad_to(tokens, count), lengths, slots)

    def has_room(self, parents: Int[np.ndarray, " B"]) -> bool:
        """Whether `extend` can go on from `parents`, once the slots of all other prefixes are taken back."""
        if len(self._free) < len(parents):
            used = np.zeros(self._num_slots, bool)
            used[: self._lengths.sum()] = True
            used[self._slots[parents]] = True
            self._free = np.flatnonzero(~used).astype(np.int32)
        return len(self._free) >= len(parents)

    def extend(
        self, parents: Int[np.ndarray, " B"], tokens: Int[np.ndarray, " B"], coins: Float[np.ndarray, "B W C"]
    ) -> tuple[Int[np.ndarray, "B W"], Float[np.ndarray, "B W"]]:
        """Replaces the prefixes by `parents` followed by `tokens`, and chooses the tokens after those."""
        if self._stop.is_set():
            raise Stopped
        fresh, self._free = np.split(self._free, [len(parents)])
        self._sources = self._sources[parents]
        self._slots = np.column_stack([self._slots[parents], fresh])

        results, start = [], 0
        for size in _cheapest_cover(len(parents), self._shapes):
            rows = slice(start, start + size)
            step = self._step(rows, size, tokens[rows].astype(np.int32))
            results.append(self._decoder.step(step, pad_to(coins[rows], size), self.chooser))
            start += size
        chosen, log_probs = (np.concatenate(parts)[: len(parents)] for parts in zip(*results, strict=True))
        if np.isnan(log_probs).any():
            raise MbrError(f"{self.model.name} gave NaN; its weights are damaged, or overflow at this precision.")
        return chosen, log_probs

    def _step(self, rows: slice, size: int, tokens: Int[np.ndarray, " B"]) -> Step:
        position = self._slots.shape[1] - 1
        slots = pad_to(self._slots[rows], size, self._width)
        slots[len(tokens) :, position] = self._num_slots
        starts = self._starts[self._sources[rows]]
        bounds = np.column_stack([starts, starts + self._lengths[self._sources[rows]]])
        pages = _pages_of_groups(bounds, min(self._group, size), size, self.model.config.max_positions)
        arrays = pad_to(tokens, size), np.int32(position), slots, pad_to(bounds, size), pages
        return Step._make(arrays)


def _pages_of_groups(bounds: Int[np.ndarray, "B 2"], group: int, size: int, longest: int) -> Int[np.ndarray, "G U"]:
    """For each `group` consecutive rows, the pages that their sources touch. The rows are ordered by source."""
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


@functools.lru_cache(maxsize=4096)
def _cheapest_cover(count: int, shapes: Shapes) -> tuple[int, ...]:
    """Step sizes that hold `count` rows at the least cost."""
    full, rest = divmod(count, shapes.rows[-1])
    if rest == 0:
        return shapes.rows[-1:] * full
    above = min(size for size in shapes.rows if size >= rest)
    covers: list[tuple[int, ...]] = [(above,)]
    if below := [size for size in shapes.rows if size < rest]:
        covers.append((below[-1], *_cheapest_cover(rest - below[-1], shapes)))
    return shapes.rows[-1:] * full + min(covers, key=lambda cover: sum(cover) + shapes.overhead * len(cover))
