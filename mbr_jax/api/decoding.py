"""From pools of candidates to choices."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from mbr_jax.algorithms.base import Problem
from mbr_jax.algorithms.driver import ALGORITHMS, run_searches
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.options import DEFAULT_UTILITY, Decoding, check_range
from mbr_jax.pools import Candidate, Choice, Pool, as_texts
from mbr_jax.progress import logger
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.registry import load_utility


def as_utility(utility: Utility | str, langs: str | None = None) -> Utility:
    return utility if isinstance(utility, Utility) else load_utility(utility, langs=langs)


def report_truncation(truncated: int, total: int) -> None:
    if truncated:
        logger.warning(
            f"{truncated:,} of {total:,} pairs were cut to the utility's length limit (see --max-pair-length)."
        )


def utility_matrix(
    utility: Utility | str,
    hypotheses: Iterable[str],
    references: Iterable[str],
    source: str | None = None,
    *,
    tile_size: int | None = None,
    layout: Layout | None = None,
) -> Float[np.ndarray, "H R"]:
    """The utility of every hypothesis against every reference, in float32."""
    check_range("tile_size", tile_size, 1)
    utility = as_utility(utility)
    matrix = UtilityMatrix(utility, as_texts(hypotheses, "hypotheses"), as_texts(references, "references"), source)
    Scorer(utility, layout or Layout.local(), tile_size).fill([Request(matrix, *map(np.arange, matrix.values.shape))])
    report_truncation(matrix.pairs_truncated, matrix.pairs_scored)
    return matrix.by_draw()


def decode(
    candidates: Pool | Iterable[str],
    utility: Utility | str = DEFAULT_UTILITY,
    *,
    source: str | None = None,
    pseudo_references: Iterable[str] | None = None,
    layout: Layout | None = None,
    **options: Any,
) -> Choice:
    """The candidate with the highest mean utility. `options` are the fields of `Decoding`."""
    given: dict[str, Any] = {"source": source, "pseudo_references": pseudo_references}
    pool = dataclasses.replace(
        _as_pool(candidates), **{name: value for name, value in given.items() if value is not None}
    )
    ((_, choice),) = decode_stream([pool], utility, Decoding(**options), layout)
    return choice


def _as_pool(candidates: Pool | Iterable[str]) -> Pool:
    return candidates if isinstance(candidates, Pool) else Pool(candidates)  # type: ignore[arg-type]


def check_pool(pool: Pool, options: Decoding) -> None:
    if options.exclude_self and pool.pseudo_references is not None:
        raise MbrError("with separate pseudo-references there is no pair for --exclude-self to leave out; drop one.")


def decode_stream(
    pools: Iterable[Pool | Iterable[str]], utility: Utility | str, options: Decoding, layout: Layout | None = None
) -> Iterator[tuple[Pool, Choice]]:
    """Like `decode` for many pools, read and yielded as it goes. Small pools share the devices' tiles."""
    scorer = Scorer(as_utility(utility), layout or Layout.local(), options.tile_size)
    total = truncated = 0
    for window in _windows(map(_as_pool, pools), scorer.appetite):
        for pool, choice in zip(window, _choose(window, scorer, options), strict=True):
            total += choice.pairs_scored
            truncated += choice.pairs_truncated
            yield pool, choice
    report_truncation(truncated, total)


def _windows(pools: Iterable[Pool], appetite: int) -> Iterator[list[Pool]]:
    window, pairs = [], 0
    for pool in pools:
        window.append(pool)
        pairs += len(pool.candidates) * len(pool.references)
        if pairs >= appetite:
            yield window
            window, pairs = [], 0
    if window:
        yield window


def _choose(pools: list[Pool], scorer: Scorer, options: Decoding) -> Iterator[Choice]:
    matrices, searches = [], []
    for pool in pools:
        check_pool(pool, options)
        matrices.append(matrix := UtilityMatrix(scorer.utility, pool.candidates, pool.references, pool.source))
        # A lone draw has nothing but itself to be compared with.
        exclude_self = options.exclude_self and len(pool.candidates) > 1
        problem = Problem(len(matrix.values), matrix.column_counts, exclude_self, options.nbest)
        searches.append(ALGORITHMS[options.algorithm](problem))

    for matrix, ranking in zip(matrices, run_searches(scorer, matrices, searches), strict=True):
        _, first_draws = np.unique(matrix.row_of_draw, return_index=True)
        nbest = tuple(
            Candidate(matrix.texts[row], int(first_draws[row]), float(expected))
            for row, expected in zip(*ranking, strict=True)
        )
        yield Choice(
            **vars(nbest[0]),
            pairs_scored=matrix.pairs_scored,
            pairs_truncated=matrix.pairs_truncated,
            signature=f"{scorer.utility.signature}|{options.signature}",
            nbest=nbest,
            matrix=matrix.by_draw() if options.return_matrix else None,
        )
