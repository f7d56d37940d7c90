"""Scores rectangles with a bi-encoder: each distinct text is encoded once, and groups of texts are compared."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from mbr_jax.devices import Layout, pad_to, round_up
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.tiles import TILES_IN_FLIGHT, collected, laid_out, packed_tiles, run_tiles
from mbr_jax.progress import progress_bar
from mbr_jax.utilities.neural import BiEncoder, Encoding, Side, Tokens

ACCELERATOR_SIDE_FACTOR = 4


def encode(utility: BiEncoder, matrices: Sequence[UtilityMatrix], layout: Layout, tile_tokens: int | None) -> None:
    """Gives the matrices their encodings. The texts of all share tiles."""
    matrices = [matrix for matrix in matrices if not matrix.encodings]
    texts: list[Tokens] = list(dict.fromkeys(tokens for matrix in matrices for tokens in matrix.prepared))
    inputs = [np.array([utility.first_id, *text[: utility.max_length - 2], utility.last_id]) for text in texts]
    plans = packed_tiles(np.array([len(tokens) for tokens in inputs]), layout, tile_tokens)
    encodings = {}
    with progress_bar(len(texts), "texts") as bar:
        for places, outputs in run_tiles(utility, (laid_out(inputs, *plan) for plan in plans), layout):
            for text, place in places.items():
                encodings[texts[text]] = utility.keep(inputs[text], outputs[place])
            bar.update(len(places))
    for matrix in matrices:
        matrix.encodings = [encodings[tokens] for tokens in matrix.prepared]


def truncated(utility: BiEncoder, matrix: UtilityMatrix, hyps: np.ndarray, refs: np.ndarray) -> np.ndarray:
    """Whether each pair has a text that was cut."""
    cut = np.array([len(tokens) + 2 > utility.max_length for tokens in matrix.prepared])
    return cut[hyps, None] | cut[refs] | (matrix.source_text is not None and cut[matrix.source_text])


def compare(
    utility: BiEncoder,
    matrix: UtilityMatrix,
    hyps: Int[np.ndarray, " H"],
    refs: Int[np.ndarray, " R"],
    layout: Layout,
    advance: Callable[[int], object],
) -> Float[np.ndarray, "H R"]:
    """The devices take tiles in turn. Of a square, each tile above the diagonal also yields its mirror image."""
    # Texts that tokenize alike are scored once, and so tie exactly.
    firsts: dict[Tokens, int] = {}
    first = np.array([firsts.setdefault(tokens, text) for text, tokens in enumerate(matrix.prepared)])
    (hyps, row_of), (refs, column_of) = (np.unique(first[side], return_inverse=True) for side in (hyps, refs))
    square = np.array_equal(hyps, refs)
    size = utility.side_size * (1 if layout.on_cpu else ACCELERATOR_SIDE_FACTOR)
    across = list(_groups([matrix.encodings[text] for text in refs], size, utility.vectors_per_text))
    down = (
        across if square else list(_groups([matrix.encodings[text] for text in hyps], size, utility.vectors_per_text))
    )
    source = None if matrix.source_text is None else matrix.encodings[matrix.source_text]

    def started() -> Iterator[tuple[tuple[slice, slice, bool], jax.Array]]:
        tiles = itertools.combinations_with_replacement(down, 2) if square else itertools.product(down, across)
        for (top, left), device in zip(tiles, itertools.cycle(layout.devices), strict=False):
            mirrored = square and top is not left
            scores = utility.compare(top.on(device), left.on(device), source, device, mirrored=mirrored)
            yield (top.texts, left.texts, mirrored), scores

    block, reported, done = np.empty((len(hyps), len(refs)), np.float32), 0, 0
    for (rows, columns, mirrored), scores in collected(started(), TILES_IN_FLIGHT * len(layout)):
        scores = scores[:, : rows.stop - rows.start, : columns.stop - columns.start]
        block[rows, columns] = scores[0]
        if mirrored:
            block[columns, rows] = scores[1].T
        done += scores[0].size * (1 + mirrored)
        advance((total := len(row_of) * len(column_of) * done // block.size) - reported)
        reported = total
    return block[row_of][:, column_of]


class _Group:
    """Neighbouring texts, laid out as a side on each device that asks for them."""

    def __init__(self, texts: slice, encodings: Sequence[Encoding], size: int):
        self.texts, self._encodings, self._size = texts, encodings[texts], size
        self._sides: dict[jax.Device, Side] = {}

    def on(self, device: jax.Device) -> Side:
        if device not in self._sides:
            features = tuple(pad_to(np.concatenate(rows), self._size) for rows in zip(*self._encodings, strict=True))
            owners = np.repeat(np.arange(len(self._encodings), dtype=np.int32), [len(e[0]) for e in self._encodings])
            side = Side(features, pad_to(owners, self._size, value=self._size))  # type: ignore[arg-type]
            self._sides[device] = jax.device_put(side, device)
        return self._sides[device]


def _groups(encodings: Sequence[Encoding], size: int, vectors_per_text: int) -> Iterator[_Group]:
    """Each but the last is as full as can be. A small one has a quarter or a sixteenth of the size."""
    ends = np.cumsum([0, *(max(len(encoding[0]), vectors_per_text) for encoding in encodings)])
    start = 0
    while start < len(encodings):
        stop = max(int(np.searchsorted(ends, ends[start] + size, side="right")) - 1, start + 1)
        needed = ends[stop] - ends[start]
        fitting = next((size // part for part in (16, 4, 1) if size // part >= needed), round_up(needed))
        yield _Group(slice(start, stop), encodings, fitting)
        start = stop
