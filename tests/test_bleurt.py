"""BLEURT against the official scorer and transformers."""

import shutil

import numpy as np
import pytest

import mbr_jax
from mbr_jax.utilities.neural import Pairs, TokenTable
from tests.helpers import DATA, devices, from_transformers, records

FIXTURES = ["bleurt_wordpiece", "bleurt_rembert", "bleurt_wordpiece_port", "bleurt_rembert_port"]


def scores_of(checkpoint, cases, precision="float32", **options):
    scorer = mbr_jax.BleurtScorer(checkpoint, precision=precision, **options)
    return scorer.score(references=[c["reference"] for c in cases], candidates=[c["candidate"] for c in cases])


def fixture_cases(shared, name):
    return records((shared / "fixtures" / name / "expected.jsonl").read_text("utf-8"))


@pytest.mark.parametrize(
    "name", ["bert", "rembert", pytest.param("cross-encoder/ms-marco-MiniLM-L6-v2", marks=pytest.mark.download)]
)
def test_matches_transformers(name):
    cases = from_transformers(name)
    actual = scores_of(name if "/" in name else DATA / name, cases)
    np.testing.assert_allclose(actual, [case["score"] for case in cases], atol=2e-5)


def test_bfloat16_stays_close():
    cases = from_transformers("bert")
    actual = scores_of(DATA / "bert", cases, "bfloat16")
    assert 1e-5 < np.abs(np.subtract(actual, [case["score"] for case in cases])).max() < 0.1


@pytest.mark.parametrize("name", FIXTURES)
def test_official_scores(name, shared):
    cases = fixture_cases(shared, name)
    np.testing.assert_allclose(scores_of(shared / "fixtures" / name, cases), [c["score"] for c in cases], atol=2e-5)


@pytest.mark.parametrize("name", FIXTURES[:2])
def test_official_token_ids(name, shared):
    utility = mbr_jax.load_utility("bleurt", checkpoint=shared / "fixtures" / name)
    for case in fixture_cases(shared, name):
        table = TokenTable.of(utility.prepare([case["candidate"], case["reference"]]))
        template = utility.template(table, Pairs(*np.array([[0], [1], [0]])))
        (tokens,), (length,), (segments,) = utility.inputs(table, template, utility.max_length)
        assert (tokens[:length].tolist(), segments[:length].tolist()) == (case["input_ids"], case["segment_ids"])


def test_erf_gives_the_ports_own_scores(shared):
    cases = [case for case in fixture_cases(shared, FIXTURES[2]) if case["same_ids"]]
    actual = scores_of(shared / "fixtures" / FIXTURES[2], cases, gelu="erf")
    np.testing.assert_allclose(actual, [case["port_score"] for case in cases], atol=2e-5)


def test_the_zip_as_downloaded(shared, tmp_path):
    archive = shutil.make_archive(tmp_path / "BLEURT-20", "zip", shared / "fixtures", "bleurt_rembert")
    cases = fixture_cases(shared, "bleurt_rembert")[:4]
    np.testing.assert_allclose(scores_of(archive, cases), [case["score"] for case in cases], atol=2e-5)


@pytest.mark.parametrize(("folder", "limit"), [("bleurt-base-512", 512), ("bleurt-tiny-128", 128), ("mine", 128)])
def test_a_ports_length_limit_comes_from_its_name(folder, limit, shared, tmp_path):
    (tmp_path / folder).symlink_to(shared / "fixtures/bleurt_wordpiece_port")
    assert mbr_jax.load_utility("bleurt", checkpoint=tmp_path / folder).max_length == limit


def test_truncation_follows_the_official_rule_and_is_counted(bleurt, caplog):
    short = mbr_jax.load_utility("bleurt", checkpoint=DATA / "bert", precision="float32", max_pair_length=12)
    letters = list("abcdefghijklmnop")
    cases = [(3, 4), (5, 4), (5, 5), (2, 16), (16, 2), (16, 16), (0, 16)]
    cut = []
    for ref, hyp in cases:
        while ref + hyp > 9:
            ref, hyp = (ref - 1, hyp) if ref > hyp else (ref, hyp - 1)
        cut.append((ref, hyp))

    def scored(utility, lengths):
        refs, hyps = ([" ".join(letters[:n]) for n in side] for side in zip(*lengths, strict=True))
        return mbr_jax.score(hyps, refs, utility)

    actual = scored(short, cases)
    np.testing.assert_allclose(actual.segments, scored(bleurt, cut).segments, atol=1e-5)
    assert actual.pairs_truncated == 5
    assert "5 of 7 pairs were cut" in caplog.text


@pytest.mark.parametrize(("num_devices", "tile_size"), [(1, None), (3, 100), (4, 1), (1, 4096)])
def test_tiles_match_pairs_scored_alone(bleurt, num_devices, tile_size):
    hyps, refs = ["yes", "", "yes", "the road to the airport " * 9, "no, never"], ["a frog", "yes", "yes", "rain " * 70]
    matrix = mbr_jax.utility_matrix(bleurt, hyps, refs, layout=devices(num_devices), tile_size=tile_size)
    alone = [[mbr_jax.score([hyp], [ref], bleurt, layout=devices(1)).mean for ref in refs] for hyp in hyps]
    np.testing.assert_allclose(matrix, alone, atol=1e-5)


def test_several_references_count_the_best(bleurt):
    hyps, first, second = ["a frog", "rain"], ["the road", "heavy rain"], ["a new frog", "the museum"]
    singly = [mbr_jax.score(hyps, refs, bleurt).segments for refs in (first, second)]
    np.testing.assert_allclose(mbr_jax.score(hyps, [first, second], bleurt).segments, np.max(singly, axis=0), atol=1e-5)


def test_the_scorer_has_the_official_interface():
    scorer = mbr_jax.BleurtScorer(str(DATA / "bert"), precision="float32")
    case = from_transformers("bert")[0]
    scores = scorer.score(references=[case["reference"]], candidates=[case["candidate"]], batch_size=16)
    assert scores == [pytest.approx(case["score"], abs=2e-5)]
    assert scorer.score(references=[], candidates=[]) == []
    with pytest.raises(ValueError, match="2 hypotheses but 1 references"):
        scorer.score(references=["a"], candidates=["a", "b"])


BIRD = ["a bird chirps by the window", "this is a random sentence"]
BIRD_CANDIDATES = ["a bird chirps by the window", "this looks like a random sentence"]


@pytest.mark.parametrize(
    ("name", "references", "candidates", "published"),
    [
        ("lucadiliello/BLEURT-20", BIRD, BIRD_CANDIDATES, [0.999051, 0.793020]),
        ("lucadiliello/BLEURT-20-D12", BIRD, BIRD_CANDIDATES, [0.960441, 0.808005]),
        ("Elron/bleurt-base-512", ["hello world"] * 2, ["hi universe", "bye world"], [1.0327, 0.2055]),
    ],
)
def test_published_scores(name, references, candidates, published):
    """Runs wherever the weights are in the hub's cache; `hf download NAME` puts them there."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        pytest.skip(f"{name} has not been downloaded")
    scorer = mbr_jax.BleurtScorer(name, precision="float32", gelu="erf")
    np.testing.assert_allclose(scorer.score(references=references, candidates=candidates), published, atol=1e-4)
