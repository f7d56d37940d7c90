"""T5 and Flan-T5 against transformers, and the choice of prefix."""

import numpy as np
import pytest

import mbr_jax
from mbr_jax import MbrError
from tests.helpers import DATA, devices, forced_log_probs, from_transformers

REAL = [pytest.param(name, marks=pytest.mark.download) for name in ("google-t5/t5-small", "google/flan-t5-small")]


@pytest.mark.parametrize("name", ["t5", "flan_t5", *REAL])
def test_matches_transformers(name):
    model = mbr_jax.load_model(name if "/" in name else DATA / name, langs="en-de", precision="float32")
    cases = from_transformers(name)
    assert [model.encode(case["source"]) for case in cases] == [case["source_ids"] for case in cases]
    for case in cases[0], cases[-1]:
        target = case["target_ids"]
        (log_probs,) = forced_log_probs(model, case["source_ids"], [target])
        np.testing.assert_allclose(log_probs[np.arange(len(target)), target], case["log_probs"], atol=2e-4)

    sources = [case["source"] for case in cases]
    pools = mbr_jax.sample(model, sources, num_samples=1, top_k=1, max_length=12, layout=devices(1))
    assert [pool.candidates[0].split() for pool in pools] == [case["greedy"].split() for case in cases]
    np.testing.assert_allclose([pool.log_probs[0] for pool in pools], [c["greedy_log_prob"] for c in cases], atol=2e-4)


def test_bfloat16_stays_close():
    model = mbr_jax.load_model(DATA / "t5", langs="en-de", precision="bfloat16")
    cases = from_transformers("t5")[:3]
    pools = mbr_jax.sample(model, [case["source"] for case in cases], num_samples=1, top_k=1, max_length=12)
    np.testing.assert_allclose([pool.log_probs[0] for pool in pools], [c["greedy_log_prob"] for c in cases], rtol=0.05)


@pytest.mark.parametrize(
    ("name", "options", "prefix"),
    [
        ("t5", {"langs": "EN-de"}, "translate English to German: "),
        ("flan_t5", {"langs": "ro-en"}, "translate Romanian to English: "),
        ("t5", {"langs": "de-en", "prefix": "auf Englisch: "}, "auf Englisch: "),
        ("t5", {"prefix": ""}, ""),
    ],
)
def test_prefix(name, options, prefix):
    assert mbr_jax.load_model(DATA / name, **options).prefix == prefix


@pytest.mark.parametrize(
    ("langs", "message"),
    [("de-en", r"does not know de-en \(its pairs: en-de\)"), (None, r"--langs \(en-de\)"), ("german", "such as en-de")],
)
def test_a_pair_that_the_model_does_not_know(langs, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.load_model(DATA / "t5", langs=langs)


def test_a_source_longer_than_the_model_takes(t5):
    with pytest.raises(MbrError, match=r"source 2: .*takes 512; split it"):
        mbr_jax.sample(t5, ["short", "the road " * 400])
