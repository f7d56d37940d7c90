"""Fills in what is asked of utility matrices, a bounded piece at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mbr_jax.devices import Layout
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.pairs import score_pairs
from mbr_jax.progress import progress_bar
from mbr_jax.utilities.base import BlockUtility, CrossEncoder, Utility

BLOCK_SIDE = 2048
SORTED_PAIRS = 1 << 16
"""Pairs that are sorted by length together. Memory follows this, not the size of a matrix."""
CPU_SHARED_PAIRS = 1 << 10


class Request(NamedTuple):
    matrix: UtilityMatrix
    rows: Int[np.ndarray, " H"]
    columns: Int[np.ndarray, " R"]


class _Piece(NamedTuple):
    request: Request
    missing: Bool[np.ndarray, "H R"]


class Scorer:
    def __init__(self, utility: Utility, layout: Layout, tile_size: int | None = None):
        self.utility, self.layout, self.tile_size = utility, layout, tile_size

    @property
    def appetite(self) -> int:
        """How many pairs to gather from neighbouring segments so that tiles are full and even."""
        if isinstance(self.utility, BlockUtility):
            return 1
        return CPU_SHARED_PAIRS if self.layout.on_cpu else SORTED_PAIRS

    def fill(self, requests: Sequence[Request]) -> list[Float[np.ndarray, "H R"]]:
        """The entries asked for. Those that a matrix already holds are not scored again."""
        distinct = [Request(matrix, np.unique(rows), np.unique(columns)) for matrix, rows, columns in requests]
        with progress_bar(sum(rows.size * columns.size for _, rows, columns in distinct), "pairs") as bar:
            pieces = (piece for request in distinct for piece in self._pieces(request))
            if isinstance(self.utility, BlockUtility):
                for piece in pieces:
                    self._fill_block(self.utility, piece)
                    bar.update(piece.missing.size)
            else:
                assert isinstance(self.utility, CrossEncoder)
                for batch in _gathered(pieces):
                    self._fill_pairs(self.utility, batch, bar.update)
        return [matrix.read(rows, columns) for matrix, rows, columns in requests]

    def _pieces(self, request: Request) -> Iterator[_Piece]:
        matrix, rows, columns = request
        if not rows.size or not columns.size:
            return
        if isinstance(self.utility, BlockUtility):
            height = width = self.tile_size or BLOCK_SIDE
        else:
            height, width = len(rows), max(SORTED_PAIRS // len(rows), 1)
        for top, left in itertools.product(range(0, len(rows), height), range(0, len(columns), width)):
            part = Request(matrix, rows[top : top + height], columns[left : left + width])
            missing = np.isnan(matrix.read(part.rows, part.columns))
            if count := np.count_nonzero(missing):
                matrix.pairs_scored += int(count)
                yield _Piece(part, missing)

    def _fill_block(self, utility: BlockUtility, piece: _Piece) -> None:
        matrix, rows, columns = piece.request
        rows, columns = rows[piece.missing.any(axis=1)], columns[piece.missing.any(axis=0)]
        matrix.write(rows, columns, utility.block(matrix.prepared, rows, matrix.text_of_column[columns], self.layout))

    def _fill_pairs(self, utility: CrossEncoder, pieces: list[_Piece], advance: Callable[[int], object]) -> None:
        texts: list[tuple[int, ...]] = []
        hyps, refs = [], []
        for (matrix, rows, columns), missing in pieces:
            down, across = np.nonzero(missing)
            hyps.append(len(texts) + rows[down])
            refs.append(len(texts) + matrix.text_of_column[columns[across]])
            texts += matrix.prepared
        scores, truncated = score_pairs(
            utility, texts, np.concatenate(hyps), np.concatenate(refs), self.layout, self.tile_size, advance
        )
        start = 0
        for ((matrix, rows, columns), missing), own in zip(pieces, hyps, strict=True):
            block = matrix.read(rows, columns).copy()
            block[missing] = scores[start : start + len(own)]
            matrix.write(rows, columns, block)
            matrix.pairs_truncated += int(truncated[start : start + len(own)].sum())
            start += len(own)


def _gathered(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Small pieces, of any segments, share tiles."""
    batch: list[_Piece] = []
    size = 0
    for piece in pieces:
        if batch and size + piece.missing.size > SORTED_PAIRS:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.missing.size
    if batch:
        yield batch
