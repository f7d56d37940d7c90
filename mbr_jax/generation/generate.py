"""From a stream of sources to a stream of pools, over all local devices."""

import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import jax
import numpy as np

from mbr_jax.devices import Layout, round_up
from mbr_jax.errors import MbrError, located
from mbr_jax.generation.beam import beam_wave
from mbr_jax.generation.choosers import Best, Chooser, Sampler
from mbr_jax.generation.model import TranslationModel
from mbr_jax.generation.sampling import sample_wave
from mbr_jax.generation.stepper import Stepper, shapes_for
from mbr_jax.generation.waves import Draw, Order, split_beams, split_samples
from mbr_jax.options import Generation
from mbr_jax.pools import Pool
from mbr_jax.progress import progress_bar

CPU_CACHE_BYTES = 2**30
SLOTS_PER_DRAW = 128


def generate(model: TranslationModel, sources: Iterable[str], options: Generation, layout: Layout) -> Generator[Pool, None, None]:
    """Sources are read in windows that fill every device once, and numbered from 0 for their randomness."""
    generator = _Generator(model, options, layout)
    numbered = enumerate(sources)
    with ThreadPoolExecutor(len(layout)) as threads:
        try:
            while window := list(itertools.islice(numbered, generator.window_size)):
                yield from generator.pools(window, threads)
        finally:
            generator.stop.set()


class _Generator:
    """Each device has a thread and a cache, and runs waves at its own pace."""

    def __init__(self, model: TranslationModel, options: Generation, layout: Layout):
        self.model, self.options, self.layout = model, options, layout
        self.batch_size = options.batch_size or shapes_for(layout.devices[0]).batch_size
        self.stop = threading.Event()
        self.steppers: dict[jax.Device, Stepper] = {}
        self.chooser: Chooser
        self.search: Callable[..., list[Draw]]
        self.split: Callable[..., list[list[Order]]]
        longest = model.config.max_positions
        if options.method == "beam":
            self.rows_per_source = at_once = int(options.settings["beam_size"])
            if 2 * at_once > model.config.vocab_size:
                raise MbrError(f"a beam of {at_once} is too wide for a vocabulary of {model.config.vocab_size}.")
            self.chooser = Best(2 * at_once)
            self.search = functools.partial(beam_wave, beam_size=at_once, alpha=options.settings["alpha"])
            self.split = functools.partial(split_beams, beam_size=at_once)
        else:
            self.rows_per_source, at_once = options.count, 1
            self.chooser = Sampler(options.temperature, **options.settings)  # type: ignore[arg-type]
            self.search, self.split = sample_wave, split_samples
        self.window_size = max(self.batch_size * len(layout) // self.rows_per_source, 1)
        least = round_up(2 * longest + at_once * options.length_limit(longest))
        self.num_slots = max(min(self._affordable_slots(), self.batch_size * SLOTS_PER_DRAW), least)

    def _affordable_slots(self) -> int:
        config, stats = self.model.config, self.layout.devices[0].memory_stats()
        budget = stats["bytes_limit"] // 4 if stats and "bytes_limit" in stats else CPU_CACHE_BYTES
        values = 2 * config.num_decoder_layers * config.num_heads * config.head_size
        return budget // (values * np.dtype(config.dtype).itemsize)

    def pools(self, window: list[tuple[int, str]], threads: ThreadPoolExecutor) -> Iterator[Pool]:
        count = self.options.count
        orders = []
        for segment, source in window:
            with located(f"source {segment + 1}"):
                if tokens := self.model.encode(source):
                    orders.append(Order(segment, tokens, range(count), self.options.length_limit(len(tokens))))
        # Sources of similar length finish together.
        orders.sort(key=lambda order: len(order.source))
        draws = self._draw(orders, threads) if orders else {}
        for segment, source in window:
            own = draws.get(segment, [Draw([], 0.0)] * count)
            yield Pool(
                self.model.decode([draw.tokens for draw in own]),
                source=source,
                log_probs=[draw.log_prob for draw in own],
                num_tokens=[len(draw.tokens) for draw in own],
                num_truncated=sum(draw.tokens[-1:] not in ([], [self.model.end_id]) for draw in own),
            )

    def _draw(self, orders: list[Order], threads: ThreadPoolExecutor) -> dict[int, list[Draw]]:
        waves = self.split(orders, len(self.layout), self.batch_size, self.num_slots)
        with progress_bar(len(orders) * self.options.count, "samples") as bar:

            def run(lane: int) -> list[list[Draw]]:
                device = self.layout.devices[lane]
                return [
                    self.search(self._stepper(device), wave, bar.update) for wave in waves[lane :: len(self.layout)]
                ]

            lanes = [threads.submit(run, lane) for lane in range(len(self.layout))]
            for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
                lane.result()
        draws: dict[int, list[Draw]] = {}
        for index, wave in enumerate(waves):
            results = iter(lanes[index % len(lanes)].result()[index // len(lanes)])
            for order in wave:
                draws.setdefault(order.segment, []).extend(itertools.islice(results, len(order.draws)))
        return draws

    def _stepper(self, device: jax.Device) -> Stepper:
        if device not in self.steppers:
            self.steppers[device] = Stepper(
                self.model,
                device,
                self.chooser,
                num_slots=self.num_slots,
                group=8 if self.rows_per_source >= 64 else 4 if self.rows_per_source >= 4 else 1,
                seed=self.options.seed,
                stop=self.stop,
            )
        return self.steppers[device]
