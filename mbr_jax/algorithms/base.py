"""What an algorithm is: a generator that yields the entries it wants, and returns a ranking.

Since it yields instead of calling, the requests of many segments can be scored in the same tiles.
"""

import dataclasses
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True)
class Problem:
    """Rows are distinct hypotheses, the earliest first. Columns are distinct references."""

    num_rows: int
    counts: Int[np.ndarray, " R"]
    """How often each reference was drawn."""
    exclude_self: bool
    """Whether row i is to count column i, its own text, once less."""
    nbest: int


class Block(NamedTuple):
    rows: Int[np.ndarray, " H"]
    columns: Int[np.ndarray, " R"]


class Ranking(NamedTuple):
    rows: Int[np.ndarray, " K"]
    expected_utilities: Float[np.ndarray, " K"]


Search = Generator[Block, Float[np.ndarray, "H R"], Ranking]
Algorithm = Callable[[Problem], Search]
