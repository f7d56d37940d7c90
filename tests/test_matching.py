"""BERTScore against the bert-score package, and YiSi against its formula."""

import functools
import math
import shutil

import jax
import numpy as np
import pytest
import tokenizers

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.checkpoints import folder as folder_module
from tests.helpers import DATA
from tests.metrics import EXPECTED, METRICS, TEXTS, scored, tiny

REAL = ["google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base"]


def expected(checkpoint):
    return [case for case in EXPECTED if case["name"] == "bertscore" and case["checkpoint"] == checkpoint]


@pytest.mark.parametrize("model", ["bert", "roberta", "xlmr"])
def test_bertscore_precision_recall_and_f(model):
    for case in expected(model):
        options = {"layer": case["layer"], "alpha": case["alpha"], "idf": TEXTS["corpus"] if case["idf"] else None}
        utility = mbr_jax.load_utility("bertscore", checkpoint=METRICS / model, precision="float32", **options)
        np.testing.assert_allclose(scored(utility), case["scores"], atol=1e-5)


@pytest.mark.download
@pytest.mark.parametrize("model", REAL)
def test_bertscore_on_real_weights_at_the_default_layer(model):
    (case,) = (case for case in expected(model) if case["alpha"] == 0.5 and not case["idf"])
    utility = mbr_jax.load_utility("bertscore", checkpoint=model, precision="float32")
    np.testing.assert_allclose(scored(utility), case["scores"], atol=1e-5)


@pytest.mark.parametrize("model", ["roberta", "xlmr"])
def test_an_encoder_without_tokenizer_json(model, tmp_path):
    shutil.copytree(METRICS / model, tmp_path / model, ignore=shutil.ignore_patterns("tokenizer.json"))
    (case,) = (case for case in expected(model) if case["alpha"] == 0.5 and not case["idf"])
    utility = mbr_jax.load_utility("bertscore", checkpoint=tmp_path / model, layer=case["layer"], precision="float32")
    np.testing.assert_allclose(scored(utility)[:6], case["scores"][:6], atol=1e-5)


@functools.cache
def units(text):
    """The subwords of a text, each with its vector, from one plain pass of the encoder."""
    encoded = tokenizers.BertWordPieceTokenizer(str(METRICS / "bert/vocab.txt"), lowercase=False).encode(text)
    padded = np.array([encoded.ids + [0] * (64 - len(encoded.ids))])
    network = tiny("yisi").network.on(jax.devices()[0])
    vectors = jax.jit(lambda network, *inputs: network()(*inputs))(network, padded, np.array([len(encoded.ids)]))
    return list(zip(encoded.tokens, np.asarray(vectors[0], np.float64), strict=False))[1:-1]


def yisi_by_loops(hypothesis, reference, corpus, alpha, ngram):
    def weight(unit):
        counts = (sum(form in dict(units(text)) for text in corpus) for form in (unit, unit.lower()))
        return math.log2(1 + (len(corpus) + 1) / (next(filter(None, counts), 0) + 1))

    def similarity(x, y):
        return max(x @ y / np.linalg.norm(x) / np.linalg.norm(y), 0)

    def covered(own, other):
        n, matched, possible = min(ngram, len(own), len(other)), 0, 0
        weights = [weight(unit) for unit, _ in own]
        for i in range(len(own) - n + 1):
            possible += sum(weights[i : i + n])
            matched += max(
                sum(weights[i + k] * similarity(own[i + k][1], other[j + k][1]) for k in range(n))
                for j in range(len(other) - n + 1)
            )
        return matched / possible

    if not units(hypothesis) or not units(reference):
        return 0
    precision, recall = covered(units(hypothesis), units(reference)), covered(units(reference), units(hypothesis))
    return precision and recall and precision * recall / (alpha * precision + (1 - alpha) * recall)


@pytest.mark.parametrize(
    ("alpha", "ngram", "weighted"), [(None, None, False), (0.8, 3, True), (0.2, 2, False), (0.5, 1, True)]
)
def test_yisi_is_its_formula(alpha, ngram, weighted):
    texts = [*TEXTS["corpus"][3:7], "", "a", "a b", "The road", "the road the road", "Das Museum ist täglich geöffnet."]
    corpus = [text.lower() for text in TEXTS["corpus"][:7]] + TEXTS["corpus"][:2] if weighted else []
    utility = tiny("yisi", alpha=alpha, ngram=ngram, idf=tuple(corpus) or None)
    by_loops = [[yisi_by_loops(hyp, ref, corpus, alpha or 0.7, ngram or 1) for ref in texts] for hyp in texts]
    np.testing.assert_allclose(mbr_jax.utility_matrix(utility, texts, texts), by_loops, atol=1e-5)


def test_the_earlier_of_two_wins_under_a_symmetric_utility():
    for pair in zip(TEXTS["corpus"], TEXTS["corpus"][::-1], strict=True):
        assert mbr_jax.decode(pair, tiny("bertscore")).index == 0


@pytest.mark.parametrize(
    ("name", "langs", "model"),
    [
        ("yisi", "de-en", "google-bert/bert-base-cased"),
        ("yisi", "en-de", REAL[0]),
        ("yisi", None, REAL[0]),
        ("bertscore", "deu_Latn-eng_Latn", "FacebookAI/roberta-large"),
        ("bertscore", "en-de", REAL[0]),
    ],
)
def test_the_target_language_picks_the_encoder(name, langs, model, monkeypatch):
    monkeypatch.setattr(folder_module, "_from_hub", lambda name, parts: folder_module.Folder(name, METRICS / "bert"))
    assert f"checkpoint:{model}|" in mbr_jax.load_utility(name, langs=langs).signature


def test_the_idf_corpus_as_a_file_and_in_the_signature(run):
    corpus, (hypothesis, reference) = TEXTS["corpus"], TEXTS["corpus"][:2]
    files = {"h_txt": hypothesis, "r_txt": reference, "idf_txt": "\ufeff" + "\r\n\r\n".join(corpus)}
    options = "-u", f"yisi={METRICS / 'bert'}", "--idf", "idf.txt", "--alpha", "0.6", "--ngram", "2"
    result = run("score", "h.txt", "-r", "r.txt", "--precision", "float32", *options, **files)
    assert float(result.out) == pytest.approx(yisi_by_loops(hypothesis, reference, corpus, 0.6, 2), abs=1e-5)
    assert "|idf:10-" in result.err
    assert "also another file" in run("score", "h.txt", "-r", "r.txt", *options, "-o", "idf.txt", status=1).err
    assert "line feed" in run("score", "h.txt", "-r", "r.txt", *options, idf_txt="\r".join(corpus), status=1).err
    assert tiny("yisi", idf=tuple(corpus[:5])).signature != tiny("yisi", idf=tuple(corpus[5:])).signature


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 4}, "layer must be a whole number from 1 to 3"),
        ({"alpha": 1.5}, "alpha must be a number from 0 to 1"),
        ({"idf": ("", " ")}, "no words"),
        ({"idf": "missing.txt"}, "cannot read missing.txt"),
        ({"checkpoint": DATA / "t5"}, "supported are bert, roberta, xlm-roberta"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MbrError, match=message):
        tiny("yisi", **options)
