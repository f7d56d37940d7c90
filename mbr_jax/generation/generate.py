"""From a stream of sources to a stream of pools."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator

from mbr_jax.devices import Layout, round_up
from mbr_jax.errors import MbrError, located
from mbr_jax.generation.beam import beam_wave
from mbr_jax.generation.choosers import Best, Chooser, Sampler
from mbr_jax.generation.decoder import Decoder
from mbr_jax.generation.lanes import Lanes
from mbr_jax.generation.model import TranslationModel
from mbr_jax.generation.sampling import sample_wave
from mbr_jax.generation.stepper import Stepper, shapes_for
from mbr_jax.generation.waves import Draw, Order, split_beams, split_samples
from mbr_jax.options import Generation
from mbr_jax.pools import Pool
from mbr_jax.progress import progress_bar

SLOTS_PER_DRAW = 128
"""A cache has no use for more than this, on average."""


class Generator:
    def __init__(self, model: TranslationModel, options: Generation, layout: Layout):
        self._model, self._options, self._layout = model, options, layout
        self._shapes = shapes_for(layout.devices[0])
        self._batch_size = options.batch_size or self._shapes.batch_size
        self._chooser: Chooser
        self._search: Callable[..., list[Draw]]
        self._split: Callable[..., list[list[Order]]]
        if options.method == "beam":
            self._rows = inseparable = int(options.settings["beam_size"])
            if 2 * self._rows > model.config.vocab_size:
                raise MbrError(f"a beam of {self._rows} is too wide for a vocabulary of {model.config.vocab_size}.")
            self._chooser = Best(2 * self._rows)
            self._search = functools.partial(beam_wave, beam_size=self._rows, alpha=options.settings["alpha"])
            self._split = functools.partial(split_beams, beam_size=self._rows)
        else:
            self._rows, inseparable = options.count, 1
            self._chooser = Sampler(options.temperature, **options.settings)  # type: ignore[arg-type]
            self._search, self._split = functools.partial(sample_wave, seed=options.seed), split_samples
        longest = model.config.max_positions
        least_slots = round_up(2 * longest + inseparable * options.length_limit(longest))
        self._lanes = Lanes(model, layout, least_slots, self._batch_size * SLOTS_PER_DRAW)

    def pools(self, sources: Iterable[str]) -> Iterator[Pool]:
        """Sources are read in windows that fill every lane, and are numbered from 0 for their randomness."""
        model, count, numbered = self._model, self._options.count, enumerate(sources)
        while window := list(itertools.islice(numbered, max(self._batch_size * len(self._lanes) // self._rows, 1))):
            orders = []
            for segment, source in window:
                with located(f"source {segment + 1}"):
                    if tokens := model.encode(source):
                        orders.append(Order(segment, tokens, range(count), self._options.length_limit(len(tokens))))
            draws = self._draw(orders) if orders else {}
            for segment, source in window:
                own = draws.get(segment, [Draw([], 0.0)] * count)
                yield Pool(
                    model.decode([draw.tokens for draw in own]),
                    source=source,
                    log_probs=[draw.log_prob for draw in own],
                    num_tokens=[len(draw.tokens) for draw in own],
                    num_truncated=sum(draw.tokens[-1:] not in ([], [model.end_id]) for draw in own),
                )

    def _draw(self, orders: list[Order]) -> dict[int, list[Draw]]:
        # Sources of similar length finish together. A second lane on a device pays only if both fill their steps.
        orders = sorted(orders, key=lambda order: len(order.source))
        is_large = len(orders) * self._rows >= 2 * self._shapes.rows[-1] * len(self._layout)
        num_lanes = len(self._lanes if is_large else self._layout)
        waves = self._split(orders, num_lanes, self._batch_size, self._lanes.num_slots)

        with progress_bar(len(orders) * self._options.count, "samples") as bar:

            def run(decoder: Decoder, stop: threading.Event, wave: list[Order]) -> list[Draw]:
                stepper = Stepper(self._model, decoder, self._chooser, self._rows, stop)
                return self._search(stepper, wave, bar.update)

            results = itertools.chain(*self._lanes.map(run, waves))
        draws: dict[int, list[Draw]] = {}
        for order in itertools.chain(*waves):
            draws.setdefault(order.segment, []).extend(itertools.islice(results, len(order.draws)))
        return draws
