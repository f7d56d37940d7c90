"""The rules of the result, and the lazy matrix under them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbr_jax
from mbr_jax import MbrError, Pool
from mbr_jax.matrix import scorer as scorer_module
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from tests.helpers import SACREBLEU, devices, double_loop

pools = st.lists(
    st.sampled_from(["ja", "", "ja doch", "nein doch", "doch ja nein", "j a", "na ja"]), min_size=1, max_size=9
)


@given(candidates=pools, references=st.none() | pools, name=st.sampled_from(list(SACREBLEU)))
def test_equation_three(candidates, references, name):
    matrix = double_loop(SACREBLEU[name], candidates, references or candidates)
    means = matrix.mean(axis=1)
    choice = mbr_jax.decode(candidates, name, pseudo_references=references, nbest=9, return_matrix=True)
    assert choice.index == np.flatnonzero(means > means.max() - 1e-9)[0]
    assert choice.text == candidates[choice.index]
    assert choice.pairs_scored == len(set(candidates)) * len(set(references or candidates))
    assert sorted(entry.index for entry in choice.nbest) == sorted(map(candidates.index, set(candidates)))
    expected = [entry.expected_utility for entry in choice.nbest]
    np.testing.assert_allclose(expected, [means[entry.index] for entry in choice.nbest], atol=1e-4)
    assert expected == sorted(expected, reverse=True)
    np.testing.assert_allclose(choice.matrix, matrix, atol=1e-4)


@given(candidates=pools.filter(lambda pool: len(pool) > 1))
def test_leaving_out_the_own_pair(candidates):
    matrix = double_loop(SACREBLEU["chrf"], candidates, candidates)
    means = (matrix.sum(axis=1) - matrix.diagonal()) / (len(candidates) - 1)
    choice = mbr_jax.decode(candidates, exclude_self=True)
    assert (choice.expected_utility, means[choice.index]) == pytest.approx((means.max(),) * 2, abs=1e-4)


def test_a_lone_candidate():
    assert mbr_jax.decode(["ja"], exclude_self=True).expected_utility == pytest.approx(100)


def test_repeats_count_as_often_as_they_were_drawn():
    once = ["das Haus ist rot", "das Haus ist alt", "ein Baum"]
    assert mbr_jax.decode(once).index != 2
    assert mbr_jax.decode(once + once[2:] * 3).index == 2


@pytest.mark.parametrize("size", range(3, 60, 4))
def test_the_earliest_wins_a_tie_whose_terms_come_in_another_order(size):
    ring = [chr(0x100 + index) for index in range(size)]
    rotations = ["".join((ring * 2)[start : start + size // 2 + 1]) for start in range(size)]
    assert [entry.index for entry in mbr_jax.decode(rotations, nbest=64).nbest] == list(range(size))


def test_texts_that_a_network_cannot_tell_apart_tie(bleurt):
    pool = ["the  ROAD", "a frog " * 20, "the road", "The road"]
    ranked = [entry.index for entry in mbr_jax.decode(pool, bleurt, nbest=4, tile_size=64).nbest if entry.index != 1]
    assert ranked == [0, 2, 3]


def test_small_pools_share_tiles_and_keep_their_order(bleurt, monkeypatch):
    words = ["rain", "the road", "a frog", "museum", "new budget", "twenty years", "children"]
    segments = [Pool(words[start : start + size]) for start, size in [(0, 3), (2, 1), (1, 5), (4, 2), (0, 7)]]
    alone = [mbr_jax.decode(pool, bleurt, layout=devices(1)) for pool in segments]
    calls, forward = [], bleurt.forward
    monkeypatch.setattr(bleurt, "forward", lambda *inputs: calls.append(1) or forward(*inputs))
    together = [choice for _, choice in mbr_jax.decode_stream(segments, bleurt, mbr_jax.Decoding(), devices(3))]
    assert [choice.index for choice in together] == [choice.index for choice in alone]
    np.testing.assert_allclose(*([choice.expected_utility for choice in side] for side in (together, alone)), atol=1e-5)
    assert len(calls) == 1


def test_pools_are_read_as_they_are_needed():
    read = []
    stream = mbr_jax.decode_stream((read.append(n) or Pool([str(n)]) for n in range(100)), "chrf", mbr_jax.Decoding())
    assert next(stream)[1].text == "0"
    assert len(read) < 100


@pytest.mark.parametrize("neural", [False, True])
def test_the_matrix_scores_each_pair_once(neural, bleurt, monkeypatch):
    utility = bleurt if neural else mbr_jax.load_utility("chrf")
    texts = ["rain", "the road", "a frog", "heavy rain", "the new road"]
    full = mbr_jax.utility_matrix(utility, texts, texts)
    monkeypatch.setattr(scorer_module, "SORTED_PAIRS", 6)
    matrix, scorer = UtilityMatrix(utility, texts, texts, None), Scorer(utility, devices(1))
    steps = [([3, 0, 3], [4, 1], 4), ([0, 3], [1], 4), ([0, 1], [0, 1], 7), (range(5), range(5), 25)]
    for rows, columns, scored in steps:
        (block,) = scorer.fill([Request(matrix, np.array(rows), np.array(columns))])
        np.testing.assert_allclose(block, full[np.ix_(rows, columns)], atol=1e-5)
        assert matrix.pairs_scored == scored


def test_an_empty_side_gives_an_empty_matrix(bleurt):
    assert mbr_jax.utility_matrix("chrf", [], ["a"]).shape == (0, 1)
    assert mbr_jax.utility_matrix(bleurt, ["a"], []).shape == (1, 0)


def test_translate_is_sample_then_decode(t5):
    sources, options = ["Heavy rain.", "", "The museum is open."], {"num_samples": 12, "max_length": 10, "seed": 5}
    choices = mbr_jax.translate(t5, sources, "chrf++", nbest=2, **options)
    expected = [mbr_jax.decode(pool, "chrf++", nbest=2) for pool in mbr_jax.sample(t5, sources, **options)]
    assert [choice.nbest for choice in choices] == [choice.nbest for choice in expected]
    assert choices[1].text == ""


def test_the_signature_says_what_ran(bleurt):
    signature = mbr_jax.decode(["a"], bleurt, seed=7).signature
    for part in ("utility:bleurt", f"checkpoint:{bleurt.origin}", "precision:float32", "algorithm:exact", "seed:7"):
        assert part in signature.split("|")


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([], {}, "has 0 entries"),
        ("text", {}, "list of strings"),
        (["a", None], {}, "entry 1 is None"),
        (["a"] * 40_000, {}, "from 1 to 32,768"),
        (["a"], {"algorithm": "fast"}, "choose from exact"),
        (["a"], {"utility": "meteor"}, "choose from chrf"),
        (["a"], {"nbest": 0}, "nbest"),
        (["a"], {"exclude_self": True, "pseudo_references": ["b"]}, "exclude-self"),
    ],
    ids=range(8),
)
def test_bad_arguments(candidates, options, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.decode(candidates, **options)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("chrf", {"checkpoint": "folder"}),
        ("chrf", {"tokenize": "zh"}),
        ("sbleu", {"precision": "bfloat16"}),
        ("bleurt", {"lowercase": True}),
    ],
)
def test_an_unsupported_option_is_never_ignored(name, option):
    with pytest.raises(MbrError, match=f"{name} does not support {next(iter(option))}"):
        mbr_jax.load_utility(name, **option)
