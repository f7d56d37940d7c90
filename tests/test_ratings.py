"""Dividing ratings, the recipes, and packing pairs into rows."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbr_jax.metric_recipes import Subset
from mbr_jax.ratings import Rating, chosen, held_out
from mbr_jax.training.pair_rows import Examples, Packing
from mbr_jax.training.rating_recipes import added, rescaled
from mbr_jax.utilities.neural import TokenTable

TEXTS = st.sampled_from("abcdefghijklmnop")


@given(
    st.lists(st.tuples(st.lists(TEXTS, min_size=1, max_size=2), st.none() | TEXTS.map(str.upper)), min_size=1),
    st.floats(0, 0.9),
)
def test_train_and_dev_share_no_reference_or_source(texts, share):
    ratings = [Rating("", tuple(references), 0, source) for references, source in texts]
    is_dev = held_out(ratings, share)
    train, dev = (
        {text for rating in itertools.compress(ratings, side) for text in (*rating.references, rating.source)}
        for side in (~is_dev, is_dev)
    )
    assert train and not train & dev - {None}


def test_the_dev_set_has_its_share_in_any_order():
    ratings = [Rating("", (str(number // 2),), 0, source="") for number in range(1000)]
    is_dev = held_out(ratings, 0.1)
    assert is_dev.sum() == 100
    assert is_dev.tolist() == held_out(ratings[::-1], 0.1)[::-1].tolist()


@pytest.mark.parametrize(("skew", "percent"), [(0.5, 50.2), (1, 29.3), (1.5, 20.0), (3, 12.0)])
def test_drift_keeps_each_tenth_as_the_paper_says(skew, percent):
    scores = np.random.default_rng(0).permutation(40_000)
    ratings = [Rating("", ("",), score) for score in scores.tolist()]
    for training, ranks in ((True, np.arange(1, 11)), (False, np.arange(10, 0, -1))):
        kept = chosen(ratings, Subset(skew=skew), training=training)
        np.testing.assert_allclose(np.bincount(scores[kept] // 4000, minlength=10) / 4000, 1 / ranks**skew, atol=0.03)
        assert 100 * kept.mean() == pytest.approx(percent, abs=0.6)


@pytest.mark.parametrize(("split_by", "size"), [("system", 3 * 20), ("input", 3 * 9)])
def test_evaluation_takes_what_a_split_leaves(split_by, size):
    ratings = [Rating("", (f"r{i}",), 0, system=f"s{s}") for s in range(9) for i in range(20)]
    train, test = (chosen(ratings, Subset(split_by=split_by, split=3), training=side) for side in (True, False))
    assert train.sum() == size and (train != test).all()
    assert (train != chosen(ratings, Subset(split_by=split_by, split=3, split_seed=1), training=True)).any()


def test_a_split_keeps_joined_systems_and_shared_references_apart():
    names = ["a.1", "b.2", "a.1+b.2"]
    ratings = [Rating("", (f"r{n // 2}",), 0, source=f"s{n}", system=names[n % 3]) for n in range(12)]
    for split_by, keys in (("system", lambda r: r.systems), ("input", lambda r: r.references)):
        sides = (chosen(ratings, Subset(split_by=split_by, split=1), training=side) for side in (True, False))
        train, test = ({key for r in itertools.compress(ratings, side) for key in keys(r)} for side in sides)
        assert len(train) == 1 and test and not train & test


def test_each_file_is_scaled_by_itself():
    ratings = [Rating("", ("",), factor * score, file=str(factor)) for factor in (1, 7) for score in range(101)]
    z, unit = (np.reshape([r.score for r in rescaled(ratings, recipe)], (2, -1)) for recipe in ("v0.1", "v0.2"))
    np.testing.assert_allclose(z, [(np.arange(101) - 50) / 850**0.5] * 2, atol=1e-9)
    np.testing.assert_allclose(unit, [[0, 0, *np.linspace(0, 1, 97), 1, 1]] * 2, atol=1e-9)
    assert rescaled(ratings, "plain") == ratings


def test_added_pairs_are_perfect_or_worthless():
    ratings = [
        Rating(f"{n}a {n}b {n}c", (f"{n}{name} {n}y {n}z",), 0.5, source=f"s{n}", lang_pair="en-de")
        for n in range(100, 300)
        for name in "vw"
    ]
    kinds = collections.Counter()
    for pair in added(ratings, 1, seed=0):
        words, (reference,) = pair.candidate.split(), pair.references
        own = {word[:3] == reference[:3] for word in words}
        kind = "empty" if not words else "foreign" if own == {False} else "loop" if len(words) > len(set(words)) else ""
        kind = kind or ("identity" if pair.candidate == reference else "alternative")
        assert pair.score == (kind in ("identity", "alternative")) and own != {True, False}
        kinds[kind] += 1
    assert len(kinds) == 5 and 390 < kinds.total() <= 400


@given(st.lists(st.integers(3, 150), min_size=1, max_size=40), st.integers(1, 12), st.integers(0, 5))
def test_each_epoch_has_each_pair_once_and_resumes_anywhere(lengths, batch_size, stop):
    table = TokenTable.of([[1000 * pair + position for position in range(n)] for pair, n in enumerate(lengths)])
    packing = Packing(Examples(table, np.full(len(lengths), 2), 0), batch_size)
    targets = np.arange(len(lengths))[:, None]
    batches = list(itertools.islice(packing.batches(targets, 0, 0), 2 * len(lengths) + 6))
    order = [int(pair) for batch in batches for pair in batch.targets[batch.filled, 0]]
    for epoch in range(2):
        assert sorted(order[epoch * len(lengths) :][: len(lengths)]) == list(range(len(lengths)))

    batch = batches[stop]
    for row, slot in np.argwhere(batch.filled):
        own, pair = batch.rows.sentences[row] == slot + 1, int(batch.targets[row, slot, 0])
        assert batch.rows.tokens[row, slot] == 1000 * pair
        assert batch.rows.positions[row, own].tolist() == list(range(lengths[pair]))
        assert (batch.rows.tokens[row, own] == 1000 * pair + batch.rows.positions[row, own]).all()
        assert (batch.segments[row, own] == (batch.rows.positions[row, own] >= 2)).all()
    seen = sum(int(earlier.filled.sum()) for earlier in batches[:stop])
    np.testing.assert_equal(next(packing.batches(targets, 0, seen)), batch)
