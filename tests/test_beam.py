"""Beam search against a plain one that has no cache and never stops early."""

import jax
import numpy as np
import pytest

import mbr_jax
from mbr_jax.generation.choosers import Best
from tests.helpers import devices, forced_log_probs, toy_model

SOURCES = ["2 3 4", "7", "", "5 5 6 " * 12, "9 8"]
LIMIT = 9


@pytest.fixture(scope="module")
def model():
    return toy_model(vocab_size=10, seed=1)


def plain_beam(model, source, size, alpha):
    live, finished = [((), 0.0)], []
    for step in range(LIMIT):
        rows = [[*tokens, *[0] * LIMIT][:LIMIT] for tokens, _ in (live * size)[:size]]
        table = forced_log_probs(model, model.encode(source), rows)[:, step]
        grown = [((*tokens, t), total + table[i, t]) for i, (tokens, total) in enumerate(live) for t in range(10)]
        grown = sorted(grown, key=lambda beam: -beam[1])[: 2 * size]
        finished += [beam for beam in grown if beam[0][-1] == 1]
        live = [beam for beam in grown if beam[0][-1] != 1][:size]
    return sorted(finished, key=lambda beam: -beam[1] / ((5 + len(beam[0])) / 6) ** alpha) + live


@pytest.mark.parametrize(
    ("options", "num_devices"),
    [({}, 1), ({"num_samples": 4}, 3), ({"beam_size": 3, "alpha": 2.5, "num_samples": 2, "batch_size": 3}, 1)],
)
def test_matches_a_plain_beam_search(model, options, num_devices):
    pools = mbr_jax.sample(model, SOURCES, sampling="beam", max_length=LIMIT, layout=devices(num_devices), **options)
    for pool in pools[:2] + pools[3:]:
        ranked = plain_beam(model, pool.source, options.get("beam_size", 4), options.get("alpha", 0.5))
        tokens, log_probs = zip(*ranked[: options.get("num_samples", 1)], strict=True)
        assert pool.candidates == model.decode(tokens)
        np.testing.assert_allclose(pool.log_probs, log_probs, atol=1e-4)
        assert pool.num_truncated == sum(sequence[-1] != 1 for sequence in tokens)


def test_translate_with_a_beam_gives_its_best(model):
    choices = mbr_jax.translate(model, SOURCES[:1], sampling="beam", max_length=LIMIT, layout=devices(1))
    assert choices[0].text == model.decode([plain_beam(model, SOURCES[0], 4, 0.5)[0][0]])[0]


def test_the_best_tokens_of_a_vocabulary_of_many_blocks():
    logits = np.random.default_rng(0).normal(size=(3, 3000)).astype(np.float32)
    tokens, log_probs = jax.jit(Best(8))(logits)
    np.testing.assert_array_equal(tokens, np.argsort(-logits)[:, :8])
    np.testing.assert_allclose(log_probs, -np.sort(-jax.nn.log_softmax(logits))[:, :8], atol=1e-5)
