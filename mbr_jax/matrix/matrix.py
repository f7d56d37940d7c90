"""One segment's utilities, as far as they have been scored."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.errors import MbrError
from mbr_jax.utilities.base import Utility, missing_source


class UtilityMatrix:
    """Rows are the distinct hypotheses in order of first appearance; columns, the distinct references."""

    def __init__(self, utility: Utility, hypotheses: Sequence[str], references: Sequence[str], source: str | None):
        self.utility = utility
        numbers: dict[str, int] = {}
        self.row_of_draw = np.array([numbers.setdefault(text, len(numbers)) for text in hypotheses], np.intp)
        height = len(numbers)
        if utility.needs_source and source is None:
            raise missing_source(utility.name)
        against = references if utility.needs_reference else [source or ""] * len(references)
        texts_drawn = np.array([numbers.setdefault(text, len(numbers)) for text in against], np.intp)
        if not utility.members:
            utility.check(list(numbers))
        self.source_text = numbers.setdefault(source or "", len(numbers)) if utility.needs_source else None
        self.texts = list(numbers)
        """Row i is text i."""
        self.text_of_column, self.column_of_draw, self.column_counts = np.unique(
            texts_drawn, return_inverse=True, return_counts=True
        )
        self.values = np.full((height, len(self.text_of_column)), np.nan, np.float32)
        """NaN until scored."""
        self.pairs_scored = self.pairs_truncated = 0
        self.encodings: list[Any] = []
        """Of each text, once a bi-encoder has run."""
        self.members = [UtilityMatrix(member, hypotheses, references, source) for member in utility.members]

    @functools.cached_property
    def prepared(self) -> Any:
        return self.utility.prepare(self.texts)

    @property
    def work(self) -> tuple[int, int]:
        """The pairs scored, by all members of an ensemble together, and how many of them were cut."""
        parts = [(self.pairs_scored, self.pairs_truncated), *(member.work for member in self.members)]
        return sum(scored for scored, _ in parts), sum(cut for _, cut in parts)

    def read(self, rows: Int[np.ndarray, " H"], columns: Int[np.ndarray, " R"]) -> Float[np.ndarray, "H R"]:
        return self.values[_rectangle(rows, columns)]

    def write(
        self, rows: Int[np.ndarray, " H"], columns: Int[np.ndarray, " R"], block: Float[np.ndarray, "H R"]
    ) -> None:
        check_finite(block, self.utility)
        self.values[_rectangle(rows, columns)] = block

    def by_draw(self) -> Float[np.ndarray, "N M"]:
        """With a row for every hypothesis and a column for every reference, repeats included."""
        return self.read(self.row_of_draw, self.column_of_draw)


def check_finite(scores: np.ndarray, utility: Utility) -> None:
    if not np.isfinite(scores).all():
        raise MbrError(
            f"{utility.signature} gave NaN or infinity; its weights are damaged, or overflow at this precision."
        )


def _rectangle(rows: Int[np.ndarray, " H"], columns: Int[np.ndarray, " R"]) -> tuple[Any, Any]:
    """Slices where it can: picking a million cells one by one would cost as much as their chrF."""
    row_index, column_index = (
        slice(side[0], side[-1] + 1) if len(side) and (np.diff(side) == 1).all() else side for side in (rows, columns)
    )
    if isinstance(row_index, slice) or isinstance(column_index, slice):
        return row_index, column_index
    return rows[:, None], columns
