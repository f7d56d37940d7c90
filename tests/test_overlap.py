"""sBLEU, chrF and chrF++ against sacrebleu."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF

import mbr_jax
from mbr_jax.utilities import ngrams
from tests.helpers import REAL_POOLS, SACREBLEU, devices, double_loop

every_metric = pytest.mark.parametrize("name", SACREBLEU)
# Few letters make repeats and matches likely; the rest is what tokenizers trip over.
PARTS = [*"aab  .,(-1ß渡轮港😀\t\n\u2028\x85\x1c\xa0\u0301", "&amp;", "<skipped>", "ab ", "a b a b "]
texts = st.one_of(st.lists(st.sampled_from(PARTS), max_size=14).map("".join), st.text(max_size=12))


def load(name, **options):
    return mbr_jax.load_utility(name, **({"tokenize": "13a"} if name == "sbleu" else {}) | options)


def random_texts(count, seed, parts=PARTS, longest=40):
    generator = random.Random(seed)
    return ["".join(generator.choices(parts, k=generator.randrange(longest))) for _ in range(count)]


def assert_sample_matches(name, matrix, hyps, refs, count=400):
    generator = random.Random(0)
    cells = [(generator.randrange(len(hyps)), generator.randrange(len(refs))) for _ in range(count)]
    cells += [(index, index) for index in range(20)]
    expected = [SACREBLEU[name].sentence_score(hyps[h], [refs[r]]).score for h, r in cells]
    np.testing.assert_allclose([matrix[cell] for cell in cells], expected, atol=1e-4)


@every_metric
@given(hyps=st.lists(texts, min_size=1, max_size=5), refs=st.lists(texts, min_size=1, max_size=5))
@example(hyps=["", "a", " ", "渡", "渡轮中午离开港口。"], refs=["", "a", "b", "渡", "渡轮离开港口"])
@example(hyps=[""], refs=[""])
def test_generated_text(name, hyps, refs):
    refs = refs + hyps[:2]
    actual = mbr_jax.utility_matrix(load(name), hyps, refs)
    np.testing.assert_allclose(actual, double_loop(SACREBLEU[name], hyps, refs), atol=1e-4)


@every_metric
@pytest.mark.parametrize(("num_devices", "tile_size"), [(1, None), (3, None), (4, 200), (1, 70)])
def test_large_matrices_on_any_devices_and_tiles(name, num_devices, tile_size):
    hyps = random_texts(310, seed=1)
    for refs in (hyps, random_texts(200, seed=2) + hyps[:50]):
        matrix = mbr_jax.utility_matrix(load(name), hyps, refs, layout=devices(num_devices), tile_size=tile_size)
        assert_sample_matches(name, matrix, hyps, refs)
        np.testing.assert_allclose(matrix, mbr_jax.utility_matrix(load(name), hyps, refs, tile_size=150), atol=1e-4)


@every_metric
def test_an_alphabet_too_large_to_pack_six_characters(name):
    generator = random.Random(3)
    words = ["".join(chr(generator.randrange(0x4E00, 0x9FFF)) for _ in range(5)) + " " for _ in range(3000)]
    pool = [*random_texts(25, seed=4, parts=words[:8]), "".join(words), "".join(words[::-1])]
    assert_sample_matches(name, mbr_jax.utility_matrix(load(name), pool, pool), pool, pool, count=100)


def test_counts_beyond_sixteen_bits():
    pool = ["ab" * 40_000, "ab" * 35_000 + "c", "ba"]
    np.testing.assert_allclose(mbr_jax.utility_matrix("chrf", pool, pool), double_loop(CHRF(), pool, pool), atol=1e-4)


def test_features_cut_into_slabs(monkeypatch):
    monkeypatch.setattr(ngrams, "SLAB_CELLS", 1 << 13)
    pool = random_texts(220, seed=5)
    assert_sample_matches("chrf", mbr_jax.utility_matrix("chrf", pool, pool), pool, pool)


@every_metric
def test_real_pools(name, shared):
    for pool in itertools.islice(mbr_jax.read_pools(shared / REAL_POOLS), 2, 7, 3):
        matrix = mbr_jax.utility_matrix(name, pool.candidates, pool.candidates)
        assert_sample_matches(name, matrix, pool.candidates, pool.candidates, count=1500)


def test_very_short_segments():
    matrix = mbr_jax.utility_matrix("sbleu", ["yes", "two words", ""], ["no", "two words", ""])
    np.testing.assert_allclose(matrix, [[0, 0, 0], [0, 100, 0], [0, 0, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("chrf++", CHRF(word_order=2, lowercase=True)),
        ("sbleu", BLEU(True, smooth_method="add-k", effective_order=True)),
    ],
)
def test_lowercase(name, metric):
    pool = ["Das HAUS ist groß.", "das Haus IST İ klein"]
    actual = mbr_jax.utility_matrix(load(name, lowercase=True), pool, pool)
    np.testing.assert_allclose(actual, double_loop(metric, pool, pool), atol=1e-4)


def test_chinese_takes_its_own_tokenizer():
    pool = ["渡轮中午离开港口。", "渡轮在中午12点离开“港口”。", "船中午出发。"]
    actual = mbr_jax.utility_matrix(mbr_jax.load_utility("sbleu", langs="en-zh"), pool, pool)
    metric = BLEU(tokenize="zh", smooth_method="add-k", effective_order=True)
    np.testing.assert_allclose(actual, double_loop(metric, pool, pool), atol=1e-4)


@pytest.mark.parametrize("text", ["渡轮中午离开港口。", "フェリーは正午に出ます。"])
def test_unspaced_text_asks_for_the_language(text):
    with pytest.raises(mbr_jax.MbrError, match="--langs"):
        mbr_jax.decode([text, text[1:]], "sbleu")


def test_a_named_target_language_is_believed():
    pool = ["Xinhua", "新华社", "Xinhua"]
    assert mbr_jax.decode(pool, mbr_jax.load_utility("sbleu", langs="zh-en")).index == 0
    with pytest.raises(mbr_jax.MbrError, match="en-zh"):
        mbr_jax.decode(pool, mbr_jax.load_utility("sbleu", langs="en-yue"))


def test_a_stray_ideograph_is_no_obstacle():
    assert mbr_jax.decode(["Das Zeichen 港 heißt Hafen.", "港", "Das Zeichen heißt Hafen."], "sbleu").index != 1


@every_metric
@given(segments=st.lists(st.tuples(texts, texts, texts), min_size=1, max_size=5), num_references=st.integers(1, 2))
def test_segment_and_corpus_scores(name, segments, num_references):
    hyps, *refs = map(list, list(zip(*segments, strict=True))[: 1 + num_references])
    scores = mbr_jax.score(hyps, refs, load(name))
    metric = SACREBLEU[name]
    expected = [metric.sentence_score(hyp, own).score for hyp, *own in zip(hyps, *refs, strict=True)]
    np.testing.assert_allclose(scores.segments, expected, atol=1e-6)
    assert scores.mean == pytest.approx(np.mean(expected))
    assert scores.corpus == pytest.approx((BLEU() if name == "sbleu" else metric).corpus_score(hyps, refs).score)


@pytest.mark.parametrize(("name", "published"), [("sbleu", 42.0497), ("chrf", 67.6169)])
def test_published_wmt21_scores(name, published, shared, run, monkeypatch):
    monkeypatch.setattr("mbr_jax.api.scoring.WINDOW", 300)
    system = shared / "data/wmt21/system-outputs/newstest2021.en-de.hyp.Facebook-AI.de"
    reference = shared / "data/wmt21/references/newstest2021.en-de.ref.C.de"
    assert float(run("score", system, "-r", reference, "-u", name, "--corpus").out) == pytest.approx(
        published, abs=1e-4
    )
