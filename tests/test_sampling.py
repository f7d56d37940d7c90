"""Samples follow the model, whatever the devices and batches."""

import collections
import itertools

import jax
import numpy as np
import pytest
import scipy.stats

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.generation import lanes, sampling
from mbr_jax.generation.choosers import Sampler, toss_coins
from tests.helpers import devices, forced_log_probs, toy_model, truncated

METHODS = [
    {},
    {"temperature": 0.6},
    {"epsilon": 0.11},
    {"epsilon": 0.11, "temperature": 1.7},
    {"top_k": 3},
    {"top_p": 0.8},
    {"top_p": 0.8, "temperature": 1.7},
]
SOURCES = ["5 6 7", "", "9 " * 45, "5 6 7", "30 2"]


@pytest.fixture(scope="module")
def small():
    return toy_model(vocab_size=5)


@pytest.fixture(scope="module")
def large():
    return toy_model(vocab_size=40)


def ids(text):
    return tuple(map(int, text.split()))


def assert_follows(counts, probs):
    assert counts[probs == 0].sum() == 0
    expected = probs * counts.sum()
    common = expected >= 10
    rare = (probs > 0) & ~common
    observed, expected = ([*x[common], *([x[rare].sum()] if rare.any() else [])] for x in (counts, expected))
    assert len(observed) == 1 or scipy.stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_samples_follow_the_exact_sequence_distribution(small, method):
    paths = list(itertools.product(range(5), repeat=4))
    table = forced_log_probs(small, [2, 3, 4, 1], paths)
    probs, log_probs = {}, {}
    for path, steps in zip(paths, table, strict=True):
        sequence = path[: path.index(1) + 1] if 1 in path else path
        probs[sequence] = np.prod([truncated(steps[t], **method)[token] for t, token in enumerate(sequence)])
        log_probs[sequence] = sum(steps[t, token] for t, token in enumerate(sequence))

    options = method if method.keys() - {"temperature"} else method | {"sampling": "ancestral"}
    (pool,) = mbr_jax.sample(small, ["2 3 4"], num_samples=20_000, max_length=4, layout=devices(1), **options)
    drawn = list(map(ids, pool.candidates))
    counts = collections.Counter(drawn)
    assert_follows(np.array([counts[sequence] for sequence in probs]), np.array(list(probs.values())))
    np.testing.assert_allclose(pool.log_probs, [log_probs[sequence] for sequence in drawn], atol=1e-4)
    assert pool.num_tokens == list(map(len, drawn))
    assert pool.num_truncated == sum(1 not in sequence for sequence in drawn)


@pytest.mark.parametrize(
    "method", [*METHODS, {"epsilon": 1.0}, {"top_p": 0.0}, {"top_k": 5000}, {"epsilon": 0.0}], ids=str
)
def test_one_draw_from_a_vocabulary_of_many_blocks(method):
    generator = np.random.default_rng(0)
    logits = generator.normal(size=1500) + 7 * np.isin(np.arange(1500), [3, 130, 700, 1499])
    coins = toss_coins(np.uint32(0), np.arange(3 * 40_000, dtype=np.uint32).reshape(-1, 3) // 3, 1500)
    rows = np.stack([logits[::-1], logits]).astype(np.float32)
    tokens, log_probs = jax.jit(Sampler(**method))(rows, np.ones(40_000, np.int32), coins)
    assert_follows(np.bincount(tokens, minlength=1500), truncated(logits, **method))
    np.testing.assert_allclose(log_probs, logits[tokens] - np.logaddexp.reduce(logits), atol=1e-5)


def draw(model, sources=SOURCES, **options):
    defaults = {"num_samples": 70, "sampling": "ancestral", "max_length": 90, "seed": 3, "layout": devices(1)}
    return mbr_jax.sample(model, sources, **defaults | options)


def assert_same(pools, others):
    assert [pool.candidates for pool in pools] == [pool.candidates for pool in others]
    np.testing.assert_allclose([pool.log_probs for pool in pools], [pool.log_probs for pool in others], atol=1e-3)


def test_long_samples_have_the_log_probabilities_of_the_uncached_decoder(large):
    for pool in draw(large)[2:4]:
        drawn = list(map(ids, pool.candidates))
        table = forced_log_probs(large, large.encode(pool.source), drawn)
        expected = [steps[np.arange(len(tokens)), tokens].sum() for steps, tokens in zip(table, drawn, strict=True)]
        assert max(map(len, drawn)) > 40
        np.testing.assert_allclose(pool.log_probs, expected, atol=1e-3)


@pytest.mark.parametrize(("num_devices", "batch_size"), [(3, None), (4, 16), (1, 7), (1, 100)])
def test_the_same_samples_on_any_devices_and_batches(large, num_devices, batch_size):
    assert_same(draw(large, layout=devices(num_devices), batch_size=batch_size), draw(large))


def test_the_same_samples_when_the_cache_runs_out(large, monkeypatch):
    expected = draw(large, num_samples=300)
    restarts, restart = [], sampling._Queue._restart
    monkeypatch.setattr(lanes, "CPU_CACHE_BYTES", 1)
    monkeypatch.setattr(sampling._Queue, "_restart", lambda *arguments: restarts.append(restart(*arguments)))
    assert_same(draw(large, num_samples=300), expected)
    assert restarts


def test_a_draw_depends_on_seed_segment_and_number_alone(large):
    pools = draw(large)
    assert pools[0].candidates != pools[3].candidates
    assert pools[0].candidates != draw(large, seed=4)[0].candidates
    assert draw(large, num_samples=9)[3].candidates == pools[3].candidates[:9]
    assert draw(large, ["8", "8", "", "5 6 7"])[3].candidates == pools[3].candidates


def test_blank_sources(t5):
    pools = mbr_jax.sample(t5, ["", " \t"], num_samples=2)
    assert [(pool.candidates, pool.num_tokens, pool.num_truncated) for pool in pools] == [(["", ""], [0, 0], 0)] * 2
    assert mbr_jax.sample(t5, []) == []


def test_samples_at_the_length_limit_are_reported(large, caplog):
    pools = draw(large, max_length=2)
    count = sum(1 not in ids(text) for pool in pools for text in pool.candidates if text)
    assert f"{count} of 350 samples reached the length limit" in caplog.text


def test_nan_weights_are_an_error():
    model = toy_model(vocab_size=5)
    leaves = model.network.on(jax.devices("cpu")[0]).args[0]
    leaves[-1] = leaves[-1] * np.nan
    with pytest.raises(MbrError, match="NaN"):
        draw(model, ["2 3"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "ancestral", "top_k": 5}, "top_k belongs to --sampling top-k"),
        ({"top_k": 5, "top_p": 0.9}, "drop one"),
        ({"sampling": "nucleus"}, "choose from"),
        ({"sampling": "beam", "temperature": 0.5}, "no temperature"),
        ({"num_samples": 5, "beam_size": 4}, "beam_size"),
        ({"num_samples": 0}, "num_samples"),
        ({"temperature": 0}, "temperature"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"seed": -1}, "seed"),
        ({"seed": None}, "leave it out"),
    ],
)
def test_settings_that_make_no_sense(small, options, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.sample(small, ["2"], **options)


def test_a_lone_string_is_not_a_list_of_sources(small):
    with pytest.raises(MbrError, match="list of strings"):
        mbr_jax.sample(small, "2 3")
