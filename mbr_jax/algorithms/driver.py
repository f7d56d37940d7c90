"""Runs the searches of several segments side by side."""

from collections.abc import Sequence
from typing import Any

from mbr_jax.algorithms.base import Algorithm, Ranking, Search
from mbr_jax.algorithms.exact import exact
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer

ALGORITHMS: dict[str, Algorithm] = {"exact": exact}


def run_searches(scorer: Scorer, matrices: Sequence[UtilityMatrix], searches: Sequence[Search]) -> list[Ranking]:
    """Each round, the scorer gets the next request of every search that is not done."""
    rankings: dict[int, Ranking] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while answers:
        requests = {}
        for index, answer in answers.items():
            try:
                requests[index] = Request(matrices[index], *searches[index].send(answer))
            except StopIteration as done:
                rankings[index] = done.value
        answers = dict(zip(requests, scorer.fill(list(requests.values())), strict=True)) if requests else {}
    return [rankings[index] for index in range(len(searches))]
