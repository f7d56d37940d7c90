"""What every utility must do, whatever it computes. The answer to compare with is its own score of a lone pair."""

import functools

import numpy as np
import pytest

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.matrix import scorer as scorer_module
from mbr_jax.matrix.matrix import UtilityMatrix
from mbr_jax.matrix.scorer import Request, Scorer
from mbr_jax.options import SOURCE_READERS, UTILITIES
from mbr_jax.utilities.neural import BiEncoder, NeuralUtility
from tests.helpers import devices
from tests.metrics import TINY, tiny

SOURCE = "Heavy rain closed the road."
HYPOTHESES = ["Starker Regen", "", "die Straße zum Flughafen", "Starker Regen", " ", "Regen " * 40, "ein Frosch"]
REFERENCES = ["der Regen am Montag", "ein Frosch", "", "ein Frosch", "die Straße " * 30]
# One limit for all networks, which the long texts exceed and the others do not.
LIMIT = 128


def shared_letters(hypothesis, reference, source):
    return len(set(hypothesis) & set(reference)) - 0.01 * len(hypothesis) + len(source)


@functools.cache
def load(name):
    if name == "function":
        return mbr_jax.load_utility(shared_letters)
    if name == "ensemble":
        return mbr_jax.load_utility(["ter", load("yisi"), load("cometkiwi")], weights=[0.01, 1, 2])
    return tiny(name, max_pair_length=LIMIT) if name.startswith(("bleurt", "metricx")) else tiny(name)


@pytest.fixture(params=[*UTILITIES, "function", "ensemble"])
def utility(request):
    return load(request.param)


def matrix_of(utility, hypotheses, references, count=1, **options):
    return mbr_jax.utility_matrix(utility, hypotheses, references, SOURCE, layout=devices(count), **options)


@functools.cache
def alone(utility, hypothesis, reference):
    return matrix_of(utility, [hypothesis], [reference]).item()


def by_loops(utility, hypotheses, references):
    return np.array([[alone(utility, hyp, ref) for ref in references] for hyp in hypotheses])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5 * max(1, np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_a_rectangle_with_repeats_empty_and_over_long_texts(utility, count):
    matrix = matrix_of(utility, HYPOTHESES, REFERENCES, count)
    assert (matrix.dtype, matrix.shape) == (np.float32, (7, 5))
    assert_close(matrix, by_loops(utility, HYPOTHESES, REFERENCES))
    assert len(np.unique(matrix)) > 2


def test_a_square_in_small_pieces(utility, monkeypatch):
    monkeypatch.setattr(scorer_module, "SORTED_PAIRS", 12)
    if isinstance(utility, BiEncoder):
        monkeypatch.setattr(utility, "side_size", 64 if utility.vectors_per_text > 1 else 2)
    expected = by_loops(utility, HYPOTHESES, HYPOTHESES)
    assert_close(matrix_of(utility, HYPOTHESES, HYPOTHESES, tile_size=2), expected)


def test_the_choice_has_the_best_mean_on_the_usual_scale(utility):
    choice = mbr_jax.decode(HYPOTHESES, utility, source=SOURCE, pseudo_references=REFERENCES, layout=devices(1))
    means = by_loops(utility, HYPOTHESES, REFERENCES).mean(axis=1)
    best = means.min() if utility.name in ("ter", "metricx", "metricx-qe") else means.max()
    assert_close([choice.expected_utility, means[choice.index]], [best, best])
    assert choice.index == HYPOTHESES.index(choice.text)
    assert choice.signature.startswith(utility.signature)
    if "ensemble" not in utility.name:
        assert choice.pairs_scored == 6 * (4 if utility.needs_reference else 1)
    if isinstance(utility, NeuralUtility):
        assert 0 < choice.pairs_truncated < choice.pairs_scored


def test_a_segment_does_not_depend_on_its_neighbours(utility):
    pools = [mbr_jax.Pool(HYPOTHESES[:3], "A frog."), mbr_jax.Pool(HYPOTHESES[:3], SOURCE), mbr_jax.Pool(["x"], "")]
    results = list(mbr_jax.decode_stream(pools, utility, mbr_jax.Decoding(return_matrix=True), devices(1)))
    assert_close(results[1][1].matrix, by_loops(utility, HYPOTHESES[:3], HYPOTHESES[:3]))
    assert np.allclose(results[0][1].matrix, results[1][1].matrix, rtol=1e-6) != utility.needs_source


def test_score_gives_the_same_pairs(utility):
    hypotheses, references = HYPOTHESES[:5], REFERENCES if utility.needs_reference else None
    scores = mbr_jax.score(hypotheses, references, utility, sources=[SOURCE] * 5, layout=devices(1))
    assert_close(scores.segments, by_loops(utility, hypotheses, REFERENCES).diagonal())


def test_an_empty_side(utility):
    assert matrix_of(utility, [], ["a"]).shape == (0, 1)
    assert matrix_of(utility, ["a"], []).shape == (1, 0)


@pytest.mark.parametrize("name", ["yisi", "bertscore", "comet", "comet-qe"])
def test_each_distinct_text_is_encoded_once(name, monkeypatch):
    utility, kept = load(name), []
    keep = utility.keep
    monkeypatch.setattr(utility, "keep", lambda tokens, output: kept.append(tuple(tokens)) or keep(tokens, output))
    texts = ["Regen", "ein Frosch", "Regen", "die Straße"]
    matrix, scorer = UtilityMatrix(utility, texts, texts, SOURCE), Scorer(utility, devices(1))
    for rows in ([0], [1, 2]):
        scorer.fill([Request(matrix, np.array(rows), np.arange(matrix.values.shape[1]))])
    assert len(kept) == len(set(kept)) == 3 + utility.needs_source


@pytest.mark.parametrize("name", SOURCE_READERS)
def test_a_missing_source_is_reported_before_any_work(name, run):
    with pytest.raises(MbrError, match=f"{name} needs the source"):
        mbr_jax.decode(["a"], load(name))
    # This checkpoint would fail to load.
    result = run("decode", "p.jsonl", "-u", name, "--checkpoint", "./none", p_jsonl='{"candidates": ["a"]}', status=1)
    assert f"p.jsonl, line 1: {name} needs the source" in result.err


@pytest.mark.parametrize("name", sorted(TINY.keys() - {"metricx-qe", "yisi"}))
def test_bfloat16_stays_near_float32(name):
    exact = by_loops(load(name), HYPOTHESES[:1], REFERENCES[:1])
    rounded = matrix_of(tiny(name, precision="bfloat16"), HYPOTHESES[:1], REFERENCES[:1])
    assert 0 < abs(rounded - exact).item() < 0.1 * max(1, abs(exact).item())
