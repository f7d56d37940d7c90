"""Reranking by a quality estimate (Freitag et al., 2022, section 6.4): one call for each hypothesis."""

import numpy as np

from mbr_jax.algorithms.base import Block, Problem, Ranking, Search


def rerank(problem: Problem) -> Search:
    """The matrix of a utility that reads no reference has one column."""
    scores = (yield Block(np.arange(problem.num_rows), np.zeros(1, int)))[:, 0]
    rows = np.argsort(-scores, kind="stable")[: problem.nbest]
    return Ranking(rows, scores[rows])
