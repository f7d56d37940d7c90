"""From a stream of sources to a stream of pools."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator

from mbr_jax.devices import Layout, round_up
from mbr_jax.errors import MbrError, located
from mbr_jax.generation.beam import beam_wave
from mbr_jax.generation.choosers import Sampler
from mbr_jax.generation.decoder import Decoder
from mbr_jax.generation.lanes import LANES_PER_DEVICE, Lanes
from mbr_jax.generation.model import TranslationModel
from mbr_jax.generation.sampling import sample_wave
from mbr_jax.generation.shapes import shapes_for
from mbr_jax.generation.stepper import Stepper
from mbr_jax.generation.waves import Draw, Order, cut, deal
from mbr_jax.options import Generation
from mbr_jax.pools import Pool
from mbr_jax.progress import progress_bar

SLOTS_PER_ROW = 96
"""A batch has little use for a larger cache than this."""
BATCHES_PER_WINDOW = 4
"""The batches run empty once a window. A longer window is more efficient, but holds its results back longer."""
LEAST_ROWS = 32
"""A source counts as this many rows at least, or one window of beams would be a whole test set."""


class Generator:
    def __init__(self, model: TranslationModel, options: Generation, layout: Layout):
        self._model, self._options, self._layout = model, options, layout
        self._shapes = shapes_for(layout.devices[0], options.batch_size)
        self._beam_size = int(options.settings.get("beam_size", 0))
        self._rows = self._beam_size or options.count
        self._group = 4 if self._beam_size or self._rows < 32 else 16 if self._rows < 256 else 64
        if (options.max_length or 0) > model.max_length:
            raise MbrError(f"{model.name} has positions for {model.max_length:,} tokens; lower --max-length to that.")
        self._search: Callable[..., list[Draw]]
        if self._beam_size:
            if 2 * self._beam_size > model.vocab_size - len(model.barred_ids):
                raise MbrError(f"a beam of {self._rows} is too wide for a vocabulary of {model.vocab_size}.")
            self._search = functools.partial(beam_wave, beam_size=self._beam_size, alpha=options.settings["alpha"])
        else:
            sampler = Sampler(options.temperature, barred=model.barred_ids, **options.settings)  # type: ignore[arg-type]
            self._search = functools.partial(sample_wave, sampler=sampler, seed=options.seed)

    def _claim(self, order: Order) -> int:
        """Beams claim what they could need. Samples can wait, and leave their sources a third of the cache."""
        fixed = len(order.source) + len(self._model.opening) - 1
        return fixed + self._beam_size * order.max_length if self._beam_size else 3 * fixed

    def pools(self, sources: Iterable[str], window_size: int | None = None) -> Iterator[Pool]:
        """Sources are read in windows that by default fill every lane, and are numbered from 0 for their randomness."""
        model, count, numbered = self._model, self._options.count, enumerate(sources)
        rows = BATCHES_PER_WINDOW * self._shapes.batch_size * LANES_PER_DEVICE * len(self._layout)
        size = window_size or max(rows // max(self._rows, LEAST_ROWS), 1)
        while window := list(itertools.islice(numbered, size)):
            orders = []
            for segment, source in window:
                with located(f"source {segment + 1}"):
                    if tokens := model.encode(source):
                        limit = min(self._options.length_limit(len(tokens)), model.max_length)
                        orders.append(Order(segment, tokens, range(count), limit))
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
        longest = max(order.max_length for order in orders)
        least_slots = round_up(max(map(self._claim, orders)) + 2 * longest, smallest=2048)
        lanes = Lanes(self._model, self._layout, least_slots, self._shapes.batch_size * SLOTS_PER_ROW)
        # A second lane on a device pays only if there is a batch of work to share.
        is_large = len(orders) * self._rows >= self._shapes.batch_size * len(self._layout)
        shares = deal(orders, len(lanes if is_large else self._layout), whole=bool(self._beam_size))
        waves = [cut(share, lanes.num_slots, self._claim) for share in shares]
        with progress_bar(len(orders) * self._options.count, "samples") as bar:

            def run(decoder: Decoder, stop: threading.Event, wave: list[Order]) -> list[Draw]:
                return self._search(Stepper(self._model, decoder, self._shapes, wave, self._group, stop), bar.update)

            results = itertools.chain(*lanes.map(run, waves))
        draws: dict[int, list[Draw]] = {}
        for order in itertools.chain(*shares):
            draws.setdefault(order.segment, []).extend(itertools.islice(results, len(order.draws)))
        return draws
