"""Fills in what is asked of utility matrices, a bounded piece at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

from mbr_jax.devices import Layout
from mbr_jax.matrix import encoded
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.pairs import score_pairs
from mbr_jax.progress import progress_bar
from mbr_jax.utilities.base import BlockUtility, Utility
from mbr_jax.utilities.ensemble import Ensemble, check_pairwise
from mbr_jax.utilities.neural import BiEncoder, CrossEncoder, Pairs

if TYPE_CHECKING:
    from mbr_jax.utilities.function import FunctionUtility

BLOCK_SIDE = 2048
SORTED_PAIRS = 1 << 16
"""Pairs that are sorted by length together. Memory follows this, not the size of a matrix."""
CPU_SHARED_PAIRS = 1 << 10
ENCODED_SIDE = 4096
"""Texts of a bi-encoder that are on a device together."""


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
    def members(self) -> list["Scorer"]:
        return [Scorer(member, self.layout, self.tile_size) for member in self.utility.members]

    @property
    def appetite(self) -> int:
        """How many pairs to gather from neighbouring segments so that tiles are full and even."""
        if isinstance(self.utility, BlockUtility):
            return 1
        if self.members:
            return min((member.appetite for member in self.members if member.appetite > 1), default=1)
        if self.layout.on_cpu:
            return CPU_SHARED_PAIRS
        return ENCODED_SIDE if isinstance(self.utility, BiEncoder) else SORTED_PAIRS

    def fill(self, requests: Sequence[Request]) -> list[Float[np.ndarray, "H R"]]:
        """The entries asked for. Those that a matrix already holds are not scored again."""
        distinct = [Request(matrix, np.unique(rows), np.unique(columns)) for matrix, rows, columns in requests]
        distinct = [request for request in distinct if request.rows.size and request.columns.size]
        if isinstance(self.utility, Ensemble):
            self._fill_sums(self.utility, distinct)
        else:
            self._fill(distinct)
        return [matrix.read(rows, columns) for matrix, rows, columns in requests]

    def _fill(self, requests: list[Request]) -> None:
        utility = self.utility
        if isinstance(utility, BiEncoder):
            encoded.encode(utility, [request.matrix for request in requests], self.layout, self.tile_size)
        with progress_bar(sum(rows.size * columns.size for _, rows, columns in requests), "pairs") as bar:
            pieces = (piece for request in requests for piece in self._pieces(request))
            if isinstance(utility, BlockUtility | BiEncoder):
                for piece in pieces:
                    self._fill_block(utility, piece, bar.update)
            else:
                for batch in _gathered(pieces):
                    self._fill_pairs(batch, bar.update)

    def _fill_sums(self, ensemble: Ensemble, requests: list[Request]) -> None:
        check_pairwise(ensemble)
        sums = [np.zeros((rows.size, columns.size)) for _, rows, columns in requests]
        for number, (member, weight) in enumerate(zip(self.members, ensemble.weights or (), strict=True)):
            own = [
                Request(matrix.members[number], rows, columns if member.utility.needs_reference else np.zeros(1, int))
                for matrix, rows, columns in requests
            ]
            for total, block in zip(sums, member.fill(own), strict=True):
                total += weight * member.utility.sign * block
        for (matrix, rows, columns), total in zip(requests, sums, strict=True):
            matrix.write(rows, columns, total)

    def _pieces(self, request: Request) -> Iterator[_Piece]:
        matrix, rows, columns = request
        if isinstance(self.utility, BlockUtility):
            height = width = self.tile_size or BLOCK_SIDE
        elif isinstance(self.utility, BiEncoder):
            height = width = ENCODED_SIDE
        else:
            height, width = len(rows), max(SORTED_PAIRS // len(rows), 1)
        for top, left in itertools.product(range(0, len(rows), height), range(0, len(columns), width)):
            part = Request(matrix, rows[top : top + height], columns[left : left + width])
            missing = np.isnan(matrix.read(part.rows, part.columns))
            if count := np.count_nonzero(missing):
                matrix.pairs_scored += int(count)
                yield _Piece(part, missing)

    def _fill_block(self, utility: BlockUtility | BiEncoder, piece: _Piece, advance: Callable[[int], object]) -> None:
        matrix, rows, columns = piece.request
        if isinstance(utility, BiEncoder):
            cut = encoded.truncated(utility, matrix, rows, matrix.text_of_column[columns])
            matrix.pairs_truncated += int(np.count_nonzero(cut & piece.missing))
        rows, columns = rows[piece.missing.any(axis=1)], columns[piece.missing.any(axis=0)]
        refs = matrix.text_of_column[columns]
        if isinstance(utility, BiEncoder):
            matrix.write(rows, columns, encoded.compare(utility, matrix, rows, refs, self.layout, advance))
        else:
            matrix.write(rows, columns, utility.block(matrix.prepared, rows, refs, self.layout))
            advance(piece.missing.size)

    def _fill_pairs(self, pieces: list[_Piece], advance: Callable[[int], object]) -> None:
        texts: list[Any] = []
        indices = []
        for (matrix, rows, columns), missing in pieces:
            down, across = np.nonzero(missing)
            sides = rows[down], matrix.text_of_column[columns[across]], np.full(len(down), matrix.source_text or 0)
            indices.append(len(texts) + np.array(sides))
            texts += matrix.prepared
        scores, truncated = self._score(texts, Pairs(*np.concatenate(indices, axis=1)), advance)
        start = 0
        for ((matrix, rows, columns), missing), own in zip(pieces, indices, strict=True):
            block, stop = matrix.read(rows, columns).copy(), start + own.shape[1]
            block[missing] = scores[start:stop]
            matrix.write(rows, columns, block)
            matrix.pairs_truncated += int(truncated[start:stop].sum())
            start = stop

    def _score(
        self, texts: list[Any], pairs: Pairs, advance: Callable[[int], object]
    ) -> tuple[Float[np.ndarray, " P"], Bool[np.ndarray, " P"]]:
        if isinstance(self.utility, CrossEncoder):
            return score_pairs(self.utility, texts, pairs, self.layout, self.tile_size, advance)
        scores: list[float] = []
        for chunk in cast("FunctionUtility", self.utility).scores(texts, pairs):
            scores += chunk
            advance(len(chunk))
        return np.array(scores), np.zeros(len(scores), bool)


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
