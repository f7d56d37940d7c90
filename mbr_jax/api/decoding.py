"""From pools of candidates to choices."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.algorithms.driver import rank
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError, located
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.options import DEFAULT_UTILITY, MAX_POOL_SIZE, QUALITY_ESTIMATORS, SOURCE_READERS, Decoding, check_range
from mbr_jax.pools import Candidate, Choice, Pool, as_texts
from mbr_jax.progress import logger
from mbr_jax.utilities.base import Utility, missing_source
from mbr_jax.utilities.ensemble import check_pairwise
from mbr_jax.utilities.registry import Member, Spec, load_utility


def check_source(has_source: bool, *utilities: Spec | None) -> None:
    """By the names alone, before any checkpoint is fetched."""
    for utility in utilities:
        for member in [] if utility is None else Member.all_of(utility):
            if member.kind in SOURCE_READERS and not has_source:
                raise missing_source(member.kind)


def check_plan(utility: Spec, options: Decoding) -> None:
    """Refuses the reranking and filters that the names alone rule out."""
    members = Member.all_of(utility)
    filters = [] if options.qe_filter is None else Member.all_of(options.qe_filter)
    for member in members * (options.algorithm == "rerank") + filters:
        if member.needs_reference:
            raise MbrError(
                f"{member.kind} needs a reference, so it cannot rerank or filter; use {', '.join(QUALITY_ESTIMATORS)}."
            )


def set_up(utility: Spec, options: Decoding, **shared: Any) -> tuple[Utility, Decoding]:
    """The utility and the options, with all that they name loaded. `shared` options go to those that support them."""
    check_plan(utility, options)
    # The filter comes first, since the best-known one is gated.
    if options.qe_filter is not None:
        with located("the QE filter"):
            estimator = load_utility(options.qe_filter, **supported(options.qe_filter, shared)).without_reference()
        options = dataclasses.replace(options, qe_filter=estimator)
    loaded = load_utility(utility, **supported(utility, shared))
    if options.return_matrix:
        check_pairwise(loaded)
    if options.algorithm == "rerank":
        with located("reranking"):
            loaded = loaded.without_reference()
    if options.exclude_self and not loaded.needs_reference:
        raise MbrError(f"{loaded.name} reads no reference, so there is no pair for --exclude-self to leave out.")
    return loaded, options


def supported(utility: Spec, options: dict[str, Any]) -> dict[str, Any]:
    members = Member.all_of(utility)
    return {name: value for name, value in options.items() if any(member.supports(name) for member in members)}


def report_truncation(total: int, truncated: int) -> None:
    if truncated:
        logger.warning(
            f"{truncated:,} of {total:,} pairs were cut to the utility's length limit (see --max-pair-length)."
        )


def utility_matrix(
    utility: Spec,
    hypotheses: Iterable[str],
    references: Iterable[str],
    source: str | None = None,
    *,
    tile_size: int | None = None,
    layout: Layout | None = None,
) -> Float[np.ndarray, "H R"]:
    """The utility of every hypothesis against every reference, in float32."""
    check_range("tile_size", tile_size, 1)
    check_source(source is not None, utility)
    utility = load_utility(utility)
    source = source if source is None else as_texts([source], "the source")[0]
    matrix = UtilityMatrix(utility, as_texts(hypotheses, "hypotheses"), as_texts(references, "references"), source)
    Scorer(utility, layout or Layout.local(), tile_size).fill([Request(matrix, *map(np.arange, matrix.values.shape))])
    report_truncation(*matrix.work)
    return matrix.by_draw()


def decode(
    candidates: Pool | Iterable[str],
    utility: Spec = DEFAULT_UTILITY,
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
    decoding = Decoding(**options)
    check_source(pool.source is not None, utility, decoding.qe_filter)
    ((_, choice),) = decode_stream([pool], utility, decoding, layout)
    return choice


def _as_pool(candidates: Pool | Iterable[str]) -> Pool:
    return candidates if isinstance(candidates, Pool) else Pool(candidates)  # type: ignore[arg-type]


def check_pool(pool: Pool, utility: Utility, options: Decoding) -> None:
    for used in filter(None, (utility, options.qe_filter)):
        if used.needs_source and pool.source is None:
            raise missing_source(used.name)
    if options.exclude_self and pool.pseudo_references is not None:
        raise MbrError("with separate pseudo-references there is no pair for --exclude-self to leave out; drop one.")


def decode_stream(
    pools: Iterable[Pool | Iterable[str]], utility: Spec, options: Decoding, layout: Layout | None = None
) -> Iterator[tuple[Pool, Choice]]:
    """Like `decode` for many pools, read and yielded as it goes. Small pools share the devices' tiles."""
    utility, options = set_up(utility, options)
    scorer = Scorer(utility, layout or Layout.local(), options.tile_size)
    total = truncated = 0
    for window in _windows(map(_as_pool, pools), scorer):
        for pool in window:
            check_pool(pool, utility, options)
        choose = _choose if options.qe_filter is None else _choose_filtered
        for pool, choice in zip(window, choose(window, scorer, options), strict=True):
            total += choice.pairs_scored
            truncated += choice.pairs_truncated
            yield pool, choice
    report_truncation(total, truncated)


def _windows(pools: Iterable[Pool], scorer: Scorer) -> Iterator[list[Pool]]:
    window, pairs, appetite = [], 0, scorer.appetite
    for pool in pools:
        window.append(pool)
        pairs += len(pool.candidates) * (len(pool.references) if scorer.utility.needs_reference else 1)
        if pairs >= appetite:
            yield window
            window, pairs = [], 0
    if window:
        yield window


def _choose(pools: list[Pool], scorer: Scorer, options: Decoding) -> Iterator[Choice]:
    matrices = [UtilityMatrix(scorer.utility, pool.candidates, pool.references, pool.source) for pool in pools]
    for matrix, ranking in zip(matrices, rank(scorer, matrices, options), strict=True):
        _, first_draws = np.unique(matrix.row_of_draw, return_index=True)
        nbest = tuple(
            Candidate(matrix.texts[row], int(first_draws[row]), float(expected))
            for row, expected in zip(*ranking, strict=True)
        )
        scored, truncated = matrix.work
        yield Choice(
            **vars(nbest[0]),
            pairs_scored=scored,
            pairs_truncated=truncated,
            signature=f"{scorer.utility.signature}|{options.signature}",
            nbest=nbest,
            matrix=matrix.by_draw() if options.return_matrix else None,
        )


def _choose_filtered(pools: list[Pool], scorer: Scorer, options: Decoding) -> Iterator[Choice]:
    """As in comet-mbr, the draws that pass are both the hypotheses and, unless the pool has others, the references."""
    estimator = Scorer(options.qe_filter, scorer.layout, scorer.tile_size)
    estimates = list(_choose(pools, estimator, Decoding(algorithm="rerank", nbest=MAX_POOL_SIZE)))
    kept = [_best_draws(pool, estimate, options.qe_keep) for pool, estimate in zip(pools, estimates, strict=True)]
    smaller = [
        Pool([pool.candidates[draw] for draw in draws], pool.source, pseudo_references=pool.pseudo_references)
        for pool, draws in zip(pools, kept, strict=True)
    ]
    for pool, draws, estimate, choice in zip(pools, kept, estimates, _choose(smaller, scorer, options), strict=True):
        nbest = tuple(dataclasses.replace(entry, index=int(draws[entry.index])) for entry in choice.nbest)
        matrix = None
        if choice.matrix is not None:
            matrix = np.full((len(pool.candidates), len(pool.references)), np.nan, np.float32)
            matrix[np.ix_(draws, np.arange(matrix.shape[1]) if pool.pseudo_references else draws)] = choice.matrix
        yield dataclasses.replace(
            choice,
            index=nbest[0].index,
            nbest=nbest,
            matrix=matrix,
            pairs_scored=choice.pairs_scored + estimate.pairs_scored,
            pairs_truncated=choice.pairs_truncated + estimate.pairs_truncated,
        )


def _best_draws(pool: Pool, estimate: Choice, count: int | None) -> Int[np.ndarray, " K"]:
    """In the pool's order. Of a text that does not fit whole, the earliest copies stay."""
    places = {entry.text: place for place, entry in enumerate(estimate.nbest)}
    order = np.argsort([places[text] for text in pool.candidates], kind="stable")
    return np.sort(order[: count or (len(order) + 1) // 2])
