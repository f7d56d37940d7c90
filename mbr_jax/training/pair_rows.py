"""A metric's examples as tokens, and packed into rows. Axes: `N` pairs, `S` slots of a row, `K` outputs."""

import collections
import dataclasses
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mbr_jax.devices import round_up
from mbr_jax.matrix.tiles import PACKED_WIDTH, filled
from mbr_jax.nn.rows import Rows
from mbr_jax.utilities.bleurt import Bleurt
from mbr_jax.utilities.neural import Pairs, TokenTable, length_of

CHUNK = 4096


class PairRows(NamedTuple):
    """The first tokens of a row's pairs lead it, so that the last layer need not run on the rest."""

    rows: Rows
    segments: Int[Array, "B T"]
    targets: Float[Array, "B S K"]
    filled: Bool[Array, "B S"]


@dataclasses.dataclass(frozen=True)
class Examples:
    """The network's input for each pair, exactly as the utility lays it out."""

    table: TokenTable
    second_starts: Int[np.ndarray, " N"]
    truncated: int

    @classmethod
    def of(cls, utility: Bleurt, pairs: Iterable[tuple[str, str]]) -> Self:
        """`pairs` are of a candidate and a reference."""
        parts, truncated, pairs = [], 0, iter(pairs)
        while chunk := list(itertools.islice(pairs, CHUNK)):
            texts = TokenTable.of(utility.prepare([text for pair in chunk for text in pair]))
            first = 2 * np.arange(len(chunk))
            template = utility.template(texts, indices := Pairs(first, first + 1, first))
            tokens, lengths = texts.joined(template, width := int(length_of(template).max()))
            parts.append((tokens[np.arange(width) < lengths[:, None]], lengths, utility.second_starts(template)))
            truncated += int((length_of(utility.template(texts, indices, whole=True)) > utility.max_length).sum())
        tokens, lengths, second_starts = map(np.concatenate, zip(*parts, strict=True))
        return cls(TokenTable(tokens, np.cumsum(lengths, dtype=np.int64) - lengths, lengths), second_starts, truncated)

    def __len__(self) -> int:
        return len(self.table.lengths)

    def with_tokens(self, tokens: Int[np.ndarray, " M"]) -> Self:
        return dataclasses.replace(self, table=dataclasses.replace(self.table, tokens=tokens))


class Packing:
    """Each epoch is packed as a whole, which leaves hardly any padding.

    The lengths in each row are settled once. An epoch deals the pairs of each length anew, and shuffles the rows.
    """

    def __init__(self, examples: Examples, batch_size: int):
        self._examples, lengths = examples, examples.table.lengths
        self.length = max(round_up(lengths.max(), smallest=16, steps=8), PACKED_WIDTH)
        plan = filled(collections.Counter(lengths.tolist()), len(lengths), self.length)
        self._sizes = np.array(list(map(len, plan)))
        self._places = np.argsort(np.fromiter(itertools.chain(*plan), np.int32), kind="stable")
        self.slots = round_up(self._sizes.max(), steps=2)
        self.rows = max(round(batch_size * len(plan) / len(lengths)), 1)
        self.steps_per_epoch = len(plan) / self.rows

    def batches(self, targets: Float[np.ndarray, "N K"], seed: int, start: int) -> Generator[PairRows, None, None]:
        rows = self._rows(seed, start)
        while True:
            yield self.batch(list(itertools.islice(rows, self.rows)), targets)

    def batch(self, rows: list[Int[np.ndarray, " P"]], targets: Float[np.ndarray, "N K"]) -> PairRows:
        table = self._examples.table
        fields = np.zeros((4, self.rows, self.length), np.int32)
        wanted = np.zeros((self.rows, self.slots, targets.shape[1]), np.float32)
        present = np.zeros((self.rows, self.slots), bool)
        for row, pairs in enumerate(rows):
            slots = np.repeat(np.arange(len(pairs)), table.lengths[pairs])
            positions = np.concatenate([np.arange(length) for length in table.lengths[pairs]])
            tokens = table.tokens[table.starts[pairs][slots] + positions]
            second = positions >= self._examples.second_starts[pairs][slots]
            order = np.argsort(positions > 0, kind="stable")
            fields[:, row, : len(order)] = np.stack([tokens, positions, slots + 1, second])[:, order]
            wanted[row, : len(pairs)], present[row, : len(pairs)] = targets[pairs], True
        return PairRows(Rows(*fields[:3]), fields[3], wanted, present)  # type: ignore[arg-type]

    def _rows(self, seed: int, start: int) -> Iterator[Int[np.ndarray, " P"]]:
        """The pairs of each row without end, after the first `start` pairs."""
        lengths, ends = self._examples.table.lengths, np.cumsum(self._sizes)
        first, skipped = divmod(start, len(lengths))
        for epoch in itertools.count(first):
            random = np.random.default_rng([seed, epoch])
            pairs = np.empty(len(lengths), np.int64)
            pairs[self._places] = np.lexsort((random.random(len(lengths)), lengths))
            order = random.permutation(len(ends))
            if epoch == first:
                order = order[np.cumsum(self._sizes[order]) > skipped]
            yield from (pairs[ends[row] - self._sizes[row] : ends[row]] for row in order)
