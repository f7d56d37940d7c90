"""Runs the searches of several segments side by side."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mbr_jax.algorithms.base import Algorithm, Problem, Ranking, Search
from mbr_jax.algorithms.exact import exact
from mbr_jax.algorithms.mean_rank import mean_rank
from mbr_jax.algorithms.rerank import rerank
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.options import MAX_POOL_SIZE, Decoding
from mbr_jax.utilities.ensemble import is_by_rank

ALGORITHMS: dict[str, Algorithm] = {"exact": exact, "rerank": rerank}


def rank(scorer: Scorer, matrices: Sequence[UtilityMatrix], options: Decoding) -> list[Ranking]:
    """The best rows of each matrix, on the utility's own scale."""
    if is_by_rank(scorer.utility):
        in_full = dataclasses.replace(options, nbest=MAX_POOL_SIZE)
        by_member = [
            rank(member, [matrix.members[number] for matrix in matrices], in_full)
            for number, member in enumerate(scorer.members)
        ]
        joined = map(mean_rank, zip(*by_member, strict=True))
        return [Ranking(rows[: options.nbest], ranks[: options.nbest]) for rows, ranks in joined]
    searches = [ALGORITHMS[options.algorithm](_problem(matrix, options)) for matrix in matrices]
    # Adding 0 keeps a perfect error rate from showing as -0.0.
    return [Ranking(rows, scorer.utility.sign * means + 0) for rows, means in _run(scorer, matrices, searches)]


def _problem(matrix: UtilityMatrix, options: Decoding) -> Problem:
    # A lone draw has nothing but itself to be compared with.
    exclude_self = options.exclude_self and matrix.utility.needs_reference and len(matrix.row_of_draw) > 1
    return Problem(len(matrix.values), matrix.column_counts, exclude_self, options.nbest)


def _run(scorer: Scorer, matrices: Sequence[UtilityMatrix], searches: Sequence[Search]) -> list[Ranking]:
    """Each round, the scorer gets the next request of every search that is not done. To a search, higher is better."""
    rankings: dict[int, Ranking] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while answers:
        requests = {}
        for index, answer in answers.items():
            try:
                requests[index] = Request(matrices[index], *searches[index].send(answer))
            except StopIteration as done:
                rankings[index] = done.value
        blocks = scorer.fill(list(requests.values())) if requests else []
        answers = dict(
            zip(requests, (-block for block in blocks) if scorer.utility.lower_is_better else blocks, strict=True)
        )
    return [rankings[index] for index in range(len(searches))]
