"""Runs the decoder on one device, for any number of prefixes, in a few fixed shapes."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import pad_to, round_up
from mbr_jax.errors import MbrError
from mbr_jax.generation.choosers import Chooser, Identities
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.cache import Cache
from mbr_jax.nn.encoder_decoder import EncoderDecoder, Step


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


CPU_SHAPES = Shapes(rows=(8, 32, 128, 256), overhead=24, source_tokens=128, batch_size=1024)
ACCELERATOR_SHAPES = Shapes(rows=(64, 512, 4096), overhead=768, source_tokens=4096, batch_size=8192)


def shapes_for(device: jax.Device) -> Shapes:
    return CPU_SHAPES if device.platform == "cpu" else ACCELERATOR_SHAPES


@functools.partial(jax.jit, static_argnames="num_slots")
def _new_cache(network: Callable[[], EncoderDecoder], num_slots: int) -> Cache:
    return network().new_cache(num_slots)


@functools.partial(jax.jit, donate_argnames="cache")
def _read_sources(network: Callable[[], EncoderDecoder], cache: Cache, *sources: Array) -> Cache:
    return network().read_sources(cache, *sources)


@functools.partial(jax.jit, static_argnames="chooser", donate_argnames=("cache", "scratch"), keep_unused=True)
def _step(
    network: Callable[[], EncoderDecoder],
    cache: Cache,
    scratch: Float[Array, "B V"],
    step: Step,
    identities: Identities,
    chooser: Chooser,
) -> tuple[Cache, Float[Array, "B V"], tuple[Int[Array, "B W"], Float[Array, "B W"]]]:
    """The logits are written over `scratch`: on CPU, fresh memory of that size costs half a step in page faults."""
    cache, logits = network().step(cache, step)
    return cache, logits, chooser(logits, identities, step.position)


class Stopped(Exception):
    """The run was interrupted, or failed on another device."""


class Stepper:
    """Holds the cache, and the live prefixes: rows of equal length, ordered by source."""

    def __init__(
        self,
        model: TranslationModel,
        device: jax.Device,
        chooser: Chooser,
        *,
        num_slots: int,
        group: int,
        seed: int,
        stop: threading.Event,
    ):
        """`group` rows of one source read it together; each source's rows are padded to a multiple."""
        self.model, self.chooser, self.num_slots = model, chooser, num_slots
        self._group, self._seed, self._stop = group, np.uint32(seed), stop
        self._shapes = shapes_for(device)
        self._device, self._network = device, model.network.on(device)
        self._scratch: dict[int, Float[Array, "B V"]] = {}
        with jax.default_device(device):
            self._cache = jax.device_put(_new_cache(self._network, num_slots), device)

    def start(self, sources: Sequence[Sequence[int]], segments: Sequence[int], max_length: int) -> None:
        """Forgets all prefixes and begins with an empty one for each source."""
        self._segments = np.array(segments, np.int32)
        self._lengths = np.array([len(source) for source in sources], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        self._width = round_up(max(max_length, *map(len, sources)), smallest=256)
        self._sources = np.arange(len(sources))
        self._slots = np.zeros((len(sources), 0), np.int32)
        self._free = np.arange(self._lengths.sum(), self.num_slots, dtype=np.int32)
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
            slots[positions >= lengths[:, None]] = self.num_slots
            self._cache = _read_sources(self._network, self._cache, pad_to(tokens, count), lengths, slots)

    def has_room(self, parents: Int[np.ndarray, " B"]) -> bool:
        """Whether `extend` can go on from `parents`, once the slots of all other prefixes are taken back."""
        if len(self._free) < len(parents):
            used = np.zeros(self.num_slots, bool)
            used[: self._lengths.sum()] = True
            used[self._slots[parents]] = True
            self._free = np.flatnonzero(~used).astype(np.int32)
        return len(self._free) >= len(parents)

    def extend(
        self, parents: Int[np.ndarray, " B"], tokens: Int[np.ndarray, " B"], draws: Int[np.ndarray, "B W"] | None = None
    ) -> tuple[Int[np.ndarray, "B W"], Float[np.ndarray, "B W"]]:
        """Replaces the prefixes by `parents` followed by `tokens`, and chooses the tokens after those."""
        if self._stop.is_set():
            raise Stopped
        fresh, self._free = np.split(self._free, [len(parents)])
        self._sources = self._sources[parents]
        self._slots = np.column_stack([self._slots[parents], fresh])
        if draws is None:
            draws = np.zeros((len(parents), self.chooser.width), np.int32)

        # Row -1 is padding. The first row of a group never is.
        counts = np.bincount(self._sources)
        padding = -counts % self._group
        places = np.arange(len(parents)) + (np.cumsum(padding) - padding)[self._sources]
        rows = np.full(len(parents) + padding.sum(), -1)
        rows[places] = np.arange(len(parents))

        results = [self._run(chunk, tokens, draws) for chunk in self._chunks(rows)]
        chosen, log_probs = (np.concatenate(parts)[places] for parts in zip(*results, strict=True))
        if np.isnan(log_probs).any():
            raise MbrError(f"{self.model.name} gave NaN; its weights are damaged, or overflow at this precision.")
        return chosen, log_probs

    def _chunks(self, rows: Int[np.ndarray, " P"]) -> Iterator[Int[np.ndarray, " B"]]:
        for size in _cheapest_cover(len(rows), self._shapes):
            yield pad_to(rows[:size], size, value=-1)
            rows = rows[size:]

    def _run(
        self, rows: Int[np.ndarray, " P"], tokens: Int[np.ndarray, " B"], draws: Int[np.ndarray, "B W"]
    ) -> tuple[Int[Array, "P W"], Float[Array, "P W"]]:
        position = self._slots.shape[1] - 1
        slots = pad_to(self._slots[rows], len(rows), self._width)
        slots[rows < 0, position] = self.num_slots
        sources = self._sources[rows]
        leaders = sources[:: self._group]
        step = Step(
            tokens[rows].astype(np.int32), np.int32(position), slots, self._starts[leaders], self._lengths[leaders]
        )
        identities = Identities(self._seed, self._segments[sources], draws[rows].astype(np.int32))
        size = len(rows)
        if size not in self._scratch:
            self._scratch[size] = jnp.zeros((size, self.model.config.vocab_size), jnp.float32, device=self._device)
        self._cache, self._scratch[size], chosen = _step(
            self._network, self._cache, self._scratch[size], step, identities, self.chooser
        )
        return chosen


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
