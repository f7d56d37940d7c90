"""Runs waves on all local devices. A lane is a thread with a decoder of its own, going at its own pace."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

import jax
import numpy as np

from mbr_jax.devices import Layout
from mbr_jax.generation.decoder import Decoder
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.cache import PAGE

Work = TypeVar("Work")
Result = TypeVar("Result")

LANES_PER_DEVICE = 2
"""While one lane waits for the host or for memory, the other keeps the device's arithmetic busy."""
CPU_CACHE_BYTES = 2**30

_IDLE_LOCK = threading.Lock()


class Lanes:
    def __init__(self, model: TranslationModel, layout: Layout, least_slots: int, most_slots: int):
        self._model = model
        self._devices = layout.devices * LANES_PER_DEVICE
        config, stats = model.config, layout.devices[0].memory_stats() or {}
        budget = stats["bytes_limit"] // 4 // LANES_PER_DEVICE if "bytes_limit" in stats else CPU_CACHE_BYTES
        slot = 2 * config.num_decoder_layers * config.num_heads * config.head_size * np.dtype(config.dtype).itemsize
        self.num_slots = max(min(budget // slot, most_slots), least_slots) // PAGE * PAGE

    def __len__(self) -> int:
        return len(self._devices)

    def map(
        self, run: Callable[[Decoder, threading.Event, Work], Result], shares: Sequence[Sequence[Work]]
    ) -> list[Result]:
        """Each lane works through its own share, so that the batches do not depend on timing.

        The event that `run` gets is set when another lane fails or the caller is interrupted.
        """
        stop = threading.Event()

        def serve(device: jax.Device, share: Sequence[Work]) -> list[Result]:
            decoder = self._borrow(device)
            results = [run(decoder, stop, work) for work in share]
            with _IDLE_LOCK:
                self._model.idle_decoders.append(decoder)
            return results

        with ThreadPoolExecutor(len(self)) as threads:
            try:
                lanes = [threads.submit(serve, *lane) for lane in zip(self._devices, shares, strict=False) if lane[1]]
                for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
                    lane.result()
            finally:
                stop.set()
        return [result for lane in lanes for result in lane.result()]

    def _borrow(self, device: jax.Device) -> Decoder:
        with _IDLE_LOCK:
            idle = self._model.idle_decoders
            idle[:] = [decoder for decoder in idle if decoder.num_slots == self.num_slots]
            for index, decoder in enumerate(idle):
                if decoder.device == device:
                    return idle.pop(index)
            return Decoder(self._model.network, device, self.num_slots)
