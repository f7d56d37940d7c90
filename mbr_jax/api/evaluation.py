"""Meta-evaluation: how well a utility agrees with human ratings."""

import collections
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mbr_jax.analysis.agreement import Values
from mbr_jax.analysis.meta_evaluation import meta_evaluate
from mbr_jax.api.scoring import Tally, for_scoring
from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.files.output import check_targets, line_writer
from mbr_jax.files.rating_files import Path, Paths, listed, number, read_ratings, read_scores
from mbr_jax.metric_recipes import Evaluation
from mbr_jax.options import DEFAULT_UTILITY, LANGS, SOURCE_READERS
from mbr_jax.pools import Segment
from mbr_jax.progress import progress_bar
from mbr_jax.ratings import Rating, best_of_references, chosen
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.registry import Member, Spec

Given = Path | Sequence[float] | Values


def evaluate(
    data: Paths,
    utility: Spec | None = None,
    *,
    scores: Given | None = None,
    baseline: Given | None = None,
    save_scores: Path | None = None,
    tile_size: int | None = None,
    layout: Layout | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Kendall tau, Pearson, DARR and system accuracy: for each of `lang_pairs`, and their `average`.

    Args:
        data: Ratings in BLEURT's JSON Lines.
        utility: By default chrF. Its best score over a rating's references counts, and an error rate is negated.
        scores: Instead of a utility, a number for each rating, or a file with one a line. Higher is better.
        baseline: Another metric's scores, in the same way. Each result then has its `gain` over them.
        save_scores: A file for the utility's scores of all the ratings, to give as `scores` or `baseline`.
        **settings: The fields of `Evaluation`.
    """
    options = Evaluation(**settings)
    if scores is not None and (utility is not None or save_scores is not None):
        raise MbrError("--scores takes the place of a utility; drop it, or the utility's options and --save-scores.")
    given_files = [given for given in (scores, baseline) if isinstance(given, str | os.PathLike)]
    check_targets(listed(save_scores or []), listed(data) + listed(given_files))
    ratings = read_ratings(data, options.field)
    kept = chosen(ratings, options, training=False)
    if not kept.any():
        raise MbrError("no ratings are left to evaluate on.")
    scores, baseline = (None if given is None else _numbers(given, len(ratings)) for given in (scores, baseline))
    signatures: list[str] = []
    if scores is None:
        scores, scored = np.zeros(len(ratings)), kept | (save_scores is not None)
        plan = _utilities(ratings, np.flatnonzero(scored).tolist(), DEFAULT_UTILITY if utility is None else utility)
        for loaded, members in plan:
            scores[members] = _scores([ratings[index] for index in members], Tally(loaded, tile_size, layout), loaded)
            signatures.append(loaded.signature)
        if save_scores is not None:
            with line_writer(os.fspath(save_scores)) as write:
                write("\n".join(map(repr, scores.tolist())))
    ratings, baseline = list(itertools.compress(ratings, kept)), None if baseline is None else baseline[kept]
    return meta_evaluate(ratings, scores[kept], options, baseline) | {"signatures": signatures}


def _numbers(given: Given, count: int) -> Values:
    is_file = isinstance(given, str | os.PathLike)
    values = read_scores(given) if is_file else [number(value, "a score") for value in np.asarray(given).tolist()]  # type: ignore
    if len(values) != count:
        raise MbrError(f"there are {count:,} ratings, but {len(values):,} scores{f' in {given}' * is_file}.")
    return np.array(values)


def _utilities(ratings: Sequence[Rating], wanted: Sequence[int], spec: Spec) -> list[tuple[Utility, list[int]]]:
    """A utility that depends on the language is set up for each, unless `spec` settles that."""
    named = spec if isinstance(spec, Mapping) else {"name": spec}
    adapts = "langs" not in named and any(
        member.supports("langs") and not member.options.keys() & {"checkpoint", "tokenize"}
        for member in Member.all_of(spec)
    )
    by_target, langs = collections.defaultdict(list), {}
    for index in wanted:
        pair = LANGS.fullmatch(ratings[index].lang_pair or "") if adapts else None
        by_target[target := pair and pair[2].lower()].append(index)
        langs[target] = pair and pair[0]
    plan: dict[str, tuple[Utility, list[int]]] = {}
    for target, members in by_target.items():
        lacking = next((ratings[index].place for index in members if ratings[index].source is None), None)
        reader = next((member.kind for member in Member.all_of(spec) if member.kind in SOURCE_READERS), None)
        if not (lacking and reader):
            utility = for_scoring({"langs": langs[target], **named}, True, True)
            reader = utility.name if utility.needs_source else None
        if lacking and reader:
            raise MbrError(f'{lacking}: "source" is missing, and {reader} reads it.')
        plan.setdefault(utility.signature, (utility, []))[1].extend(members)
    return list(plan.values())


def _scores(ratings: Sequence[Rating], tally: Tally, utility: Utility) -> Values:
    segments = [
        Segment(
            rating.candidate, [reference] * utility.needs_reference, rating.source if utility.needs_source else None
        )
        for rating in ratings
        for reference in rating.references
    ]
    tally.check(segments)
    scores = []
    with progress_bar(len(segments), "pairs") as bar:
        for score in tally.stream(segments):
            scores.append(utility.sign * score)
            bar.update()
    return best_of_references(ratings, np.array(scores))
