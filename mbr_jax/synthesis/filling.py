"""Mask filling: a beam search that runs the masked language model again after each token that it has filled in."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.bert import Bert
from mbr_jax.checkpoints.masked_lm import mask_id
from mbr_jax.devices import Layout, Placed
from mbr_jax.errors import MbrError
from mbr_jax.generation.choosers import Best
from mbr_jax.matrix.tiles import TILES_IN_FLIGHT, collected, laid_out, packed_tiles
from mbr_jax.nn.masked_lm import MaskedLm
from mbr_jax.nn.rows import Rows
from mbr_jax.progress import progress_bar
from mbr_jax.synthesis.words import Speller, Word

SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[PAD]", "[UNK]", "<s>", "</s>", "<pad>", "<unk>")
LEAST_TOKENS = 8
"""A sentence takes at least this much of a row, so the head runs on one token in so many."""

Masking = tuple[Sequence[Word], Sequence[int]]
"""A sentence, and which of its words are masked, in order."""


@functools.partial(jax.jit, static_argnames="best")
def _predict(
    network: Callable[[], MaskedLm], rows: Rows, places: Int[Array, "B K"], best: Best
) -> Float[Array, "B K 2 W"]:
    """The best tokens and their log-probabilities. float32 holds any token's number exactly."""
    logits = network()(rows, places)
    return jnp.stack(best(logits.reshape(places.size, -1)), axis=1, dtype=jnp.float32).reshape(*places.shape, 2, -1)


class MaskFiller:
    def __init__(self, bert: Bert, network: MaskedLm, beam_size: int, layout: Layout):
        self.speller = Speller(bert.tokenizer)
        self.max_tokens = bert.max_length - 2
        self._bert, self._mask_id, self._layout = bert, mask_id(bert), layout
        self._network = Placed(network).on(layout.replicated)
        barred = {self._mask_id, *(t for t in map(bert.tokenizer.id_of, SPECIAL_TOKENS) if t is not None)}
        if beam_size > bert.config.vocab_size - len(barred):
            raise MbrError(f"a beam of {beam_size} is too wide for a vocabulary of {bert.config.vocab_size}.")
        self._best = Best(beam_size, tuple(sorted(barred)))

    def fill(self, maskings: Sequence[Masking]) -> list[list[str]]:
        """The distinct texts of each one's final beams, best first."""
        inputs, holes = [], []
        for words, masked in maskings:
            ends = np.cumsum([1, *(len(word.tokens) for word in words)])
            inputs.append(
                np.array([self._bert.first_id, *(t for word in words for t in word.tokens), self._bert.last_id])
            )
            holes.append({word: range(ends[word], ends[word + 1]) for word in masked})
        found = self.search(inputs, [list(itertools.chain(*own.values())) for own in holes])
        texts = []
        for (words, _), own, beams in zip(maskings, holes, found, strict=True):
            fillings = ({word: beam[places].tolist() for word, places in own.items()} for beam in beams)
            texts.append(list(dict.fromkeys(self.speller.spell(words, filling) for filling in fillings)))
        return texts

    def search(
        self, inputs: Sequence[Int[np.ndarray, " T"]], masks: Sequence[Sequence[int]]
    ) -> list[Int[np.ndarray, "W T"]]:
        """The final beams of each input, best first. Its `masks` are filled in their order; all inputs share tiles."""
        beams, totals = [tokens[None].copy() for tokens in inputs], [np.zeros(1) for _ in inputs]
        for beam, places in zip(beams, masks, strict=True):
            beam[0, places] = self._mask_id
        with progress_bar(sum(map(len, masks)), "masks") as bar:
            for step in range(max(map(len, masks), default=0)):
                live = [index for index, places in enumerate(masks) if step < len(places)]
                predicted = self._continuations([(beam, masks[i][step]) for i in live for beam in beams[i]])
                ends = np.cumsum([len(beams[index]) for index in live])
                for index, own in zip(live, np.split(predicted, ends[:-1]), strict=True):
                    scores = totals[index][:, None] + own[:, 1]
                    chosen = np.divmod(np.argsort(-scores, axis=None, kind="stable")[: self._best.width], own.shape[2])
                    beams[index], totals[index] = beams[index][chosen[0]], scores[chosen]
                    beams[index][:, masks[index][step]] = own[:, 0][chosen]
                bar.update(len(live))
        return beams

    def _continuations(self, asked: Sequence[tuple[Int[np.ndarray, " T"], int]]) -> Float[np.ndarray, "N 2 W"]:
        """What `_predict` says about one place in each input."""
        inputs = [tokens for tokens, _ in asked]
        lengths = np.maximum([len(tokens) for tokens in inputs], LEAST_TOKENS)

        def started() -> Iterator[tuple[list[list[int]], Array]]:
            for rows, height, width in packed_tiles(lengths, self._layout, None):
                fields: Any
                where, fields = laid_out(inputs, rows, height, width)
                places = np.zeros((height, width // LEAST_TOKENS), np.int32)
                for row, members in enumerate(rows):
                    places[row, : len(members)] = [where[index][1].start + asked[index][1] for index in members]
                tile = jax.device_put((Rows(*fields), places), self._layout.split)
                yield rows, _predict(self._network, *tile, self._best)

        predicted = np.empty((len(asked), 2, self._best.width), np.float32)
        for rows, outputs in collected(started(), TILES_IN_FLIGHT):
            for members, output in zip(rows, outputs, strict=False):
                predicted[members] = output[: len(members)]
        if not np.isfinite(predicted).all():
            raise MbrError("the masked_lm gave NaN; its weights are damaged, or overflow at this precision.")
        return predicted
