"""Meta-evaluation against human ratings."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, TER

import mbr_jax
from mbr_jax.analysis.meta_evaluation import meta_evaluate
from mbr_jax.metric_recipes import Evaluation
from mbr_jax.ratings import Rating
from tests.helpers import SACREBLEU, records
from tests.metrics import tiny
from tests.toy_ratings import as_lines, saved, toy_ratings

NO_INTERVALS = Evaluation(resamples=0)


def test_chrf_plus_plus_on_wmt17_is_as_in_the_bleurt_paper(shared, run):
    ratings = shared / "data/ratings/wmt17.da.to-en.jsonl.gz"
    report = json.loads(run("metric", "evaluate", ratings, "-u", "chrf++", "--format", "json", "--resamples", 20).out)
    assert (report["average"]["kendall"], report["average"]["pearson"]) == pytest.approx((0.396, 0.579), abs=0.002)
    table = [0.350, 0.365, 0.475, 0.333, 0.415, 0.432, 0.405]
    assert [pair["kendall"] for pair in report["lang_pairs"].values()] == pytest.approx(table, abs=0.002)


def test_webnlg_takes_the_best_reference(shared, tmp_path):
    ratings = records((shared / "data/webnlg2017/human_eval.jsonl").read_text("utf-8"))
    data = saved(tmp_path / "r.jsonl", [rating for rating in ratings if rating["candidate"]])
    for aspect, tau in {"fluency": 0.390, "grammar": 0.383, "semantics": 0.550}.items():
        assert mbr_jax.evaluate(data, field=aspect, resamples=0)["average"]["kendall"] == pytest.approx(tau, abs=0.001)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=3, max_size=20), st.sampled_from([(2017, 0), (2018, -1)]))
def test_the_measures_match_their_definitions(rows, year_and_tie):
    year, tie = year_and_tie
    ratings = [Rating("", (str(i),), h, raw_score=12.5 * h, system=str(s), year=year) for _, h, i, s in rows]
    found = meta_evaluate(ratings, np.array([row[0] for row in rows], float), NO_INTERVALS)["average"]

    signs = np.array([np.sign(np.subtract(a[:2], b[:2])) for a, b in itertools.combinations(rows, 2)])
    untied = math.prod(np.abs(signs).sum(axis=0))
    assert found["kendall"] == (pytest.approx(signs.prod(axis=1).sum() / untied**0.5) if untied else None)
    far = [np.sign(a[0] - b[0]) or tie for a, b in itertools.permutations(rows, 2) if a[2] == b[2] and a[1] - b[1] >= 2]
    assert found["darr"] == (pytest.approx(np.mean(far)) if far else None)
    means = [np.mean([row[:2] for row in rows if row[3] == system], axis=0) for system in {row[3] for row in rows}]
    agree = [np.sign(a[0] - b[0]) == np.sign(a[1] - b[1]) for a, b in itertools.combinations(means, 2)]
    assert found["system_accuracy"] == (pytest.approx(np.mean(agree)) if agree else None)


def test_intervals_have_fishers_width_however_often_an_input_is_rated():
    human, noise = np.random.default_rng(0).normal(size=(2, 400))
    scores = human + noise
    ratings = [Rating("", (str(number),), score) for number, score in enumerate(human)]
    fisher = np.tanh(np.arctanh(np.corrcoef(scores, human)[0, 1]) + np.array([-1.96, 1.96]) / 397**0.5)
    for copies in (1, 4):
        found = meta_evaluate(ratings * copies, np.tile(scores, copies), Evaluation(resamples=400))["average"]
        np.testing.assert_allclose(found["pearson_interval"], fisher, atol=0.015)

    gain = meta_evaluate(ratings, scores, Evaluation(resamples=200), human + 1.05 * noise)["average"]["gain"]
    assert 0 < gain["pearson_interval"][0] < gain["pearson"] < gain["pearson_interval"][1] < 0.03


def test_a_baseline_changes_none_of_the_metrics_own_figures():
    ratings = [Rating("", (str(n),), n % 4, lang_pair=f"xx-{n // 4}") for n in range(8)]
    scores = np.array([0.0, 1, 2, 3, 3, 2, 1, 0])
    found = meta_evaluate(ratings, scores, NO_INTERVALS, np.array([3.0, 2, 1, 0, 5, 5, 5, 5]))["average"]
    assert (found["kendall"], found["gain"]["kendall"]) == pytest.approx((0, 2))


def test_a_placeholder_for_the_source_is_as_good_as_none(tmp_path):
    files = [saved(tmp_path / f"{n}.jsonl", toy_ratings(40, source=text)) for n, text in enumerate([None, " ", "N/A"])]
    first, *others = (mbr_jax.evaluate(file, resamples=20) for file in files)
    assert others == [first] * 2


def test_files_and_years_are_not_pooled_and_joined_systems_are_parted():
    keys = [("de-en", 2019, "a"), ("de-en", 2020, "a"), ("de-en", 2020, "b"), ("cs-en", 2020, "b")]
    ratings = [
        Rating("", (str(score),), score - 10 * place, None, None, langs, year, system, file)
        for place, (langs, year, file) in enumerate(keys)
        for score, system in enumerate(["x.1", "x.1+y.2", "y.2"])
    ]
    report = meta_evaluate(ratings, np.tile([0.0, 9.0, 1.0], 4), NO_INTERVALS)
    assert list(report["lang_pairs"]) == ["cs-en", "de-en 2019", "de-en 2020 a", "de-en 2020 b"]
    assert (report["average"]["kendall"], report["average"]["system_accuracy"]) == (pytest.approx(1 / 3), 1)


@pytest.mark.parametrize(("name", "metric", "sign"), [("chrf", SACREBLEU["chrf"], 1), ("ter", TER(), -1)])
def test_saved_scores_are_the_best_over_references_and_can_be_evaluated_again(name, metric, sign, tmp_path):
    ratings = [rating | {"references": [rating["reference"], "x x x in"]} for rating in toy_ratings(12)]
    data, file = saved(tmp_path / "r.jsonl", ratings), tmp_path / "scores.txt"
    report = mbr_jax.evaluate(data, name, save_scores=file, skew=0.2, resamples=5)
    best = [max(sign * metric.sentence_score(r["candidate"], [ref]).score for ref in r["references"]) for r in ratings]
    np.testing.assert_allclose(np.loadtxt(file), best, atol=1e-4)
    assert mbr_jax.evaluate(data, scores=file, skew=0.2, resamples=5)["average"] == report["average"]


def test_each_language_gets_its_tokenizer(tmp_path):
    pairs = {"en-zh": ("zh", "今天下大雨了", "今天下雨了"), "zh-en": ("13a", "heavy rain 今天", "rain 今天")}
    ratings = [{"lang_pair": langs, "reference": r, "candidate": c, "score": 1} for langs, (_, r, c) in pairs.items()]
    mbr_jax.evaluate(saved(tmp_path / "r.jsonl", ratings), "sbleu", save_scores=tmp_path / "s.txt")
    bleu = {"smooth_method": "add-k", "smooth_value": 1, "effective_order": True}
    expected = [BLEU(tokenize=name, **bleu).sentence_score(c, [r]).score for name, r, c in pairs.values()]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "s.txt"), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["bleurt", "comet", "cometkiwi"])
def test_neural_utilities_get_what_they_read(name, tmp_path):
    ratings, utility = toy_ratings(6, source="heavy rain"), tiny(name)
    mbr_jax.evaluate(saved(tmp_path / "r.jsonl", ratings), utility, save_scores=tmp_path / "s.txt", resamples=0)
    candidates, references, sources = ([r[key] for r in ratings] for key in ("candidate", "reference", "source"))
    expected = mbr_jax.score(candidates, references if utility.needs_reference else None, utility, sources=sources)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "s.txt"), expected.segments, atol=1e-5)


def test_the_table_and_json_hold_the_same_figures(run, tmp_path):
    data = as_lines(toy_ratings(20, lang_pair="de-en") + toy_ratings(20, seed=1, lang_pair="cs-en"))
    table = run("metric", "evaluate", "r.jsonl", "--resamples", 50, r_jsonl=data).out.splitlines()
    run("metric", "evaluate", "r.jsonl", "--resamples", 50, "-o", "out.json")
    average = json.loads((tmp_path / "out.json").read_text())["average"]
    assert [line.split()[0] for line in table[1:]] == ["cs-en", "de-en", "average"]
    assert "{:.3f} ({:.3f} to {:.3f})".format(average["kendall"], *average["kendall_interval"]) in table[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": None}, '"score" is missing'),
        ({"score": "0.5"}, "\"score\" is the string '0.5'"),
        ({"score": True}, '"score" is True'),
        ({"score": math.inf}, '"score" is inf'),
        ({"score": 10**400}, '"score" is 1000'),
        ({"raw_score": math.nan}, '"raw_score" is nan'),
        ({"candidate": None}, '"candidate" is missing'),
        ({"reference": 3}, '"reference" is missing or not a string'),
        ({"references": []}, '"references" must be a list'),
        ({"year": "last"}, "\"year\" is 'last'"),
    ],
)
def test_a_bad_rating_is_an_error_with_its_line(change, message, run):
    first, second = toy_ratings(2)
    data = as_lines([first, second | change])
    assert f"r.jsonl, line 2: {message}" in run("metric", "evaluate", "r.jsonl", r_jsonl=data, status=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scores s.txt", "4 ratings, but 2 scores in s.txt"),
        ("--baseline r.jsonl", "r.jsonl, line 1"),
        ("--scores s.txt -u chrf", "takes the place of a utility"),
        ("-o r.jsonl", "also another file"),
        ("--save-scores r.jsonl", "also another file"),
        ("--split 3", "go together"),
        ("-u comet", 'r.jsonl, line 1: "source" is missing'),
        ("--field fluency", '"fluency" is missing'),
    ],
)
def test_mistakes_get_a_message(arguments, message, run):
    files = {"r_jsonl": as_lines(toy_ratings(4)), "s_txt": "1\n2\n\n"}
    assert message in run("metric", "evaluate", "r.jsonl", *arguments.split(), status=1, **files).err


@pytest.mark.parametrize("flag", ["-o", "--save-scores"])
def test_no_output_replaces_a_gin_file(flag, run, tmp_path):
    pytest.importorskip("gin")
    files = {"r_jsonl": as_lines(toy_ratings(4)), "run_gin": "evaluate.resamples = 0"}
    assert (
        "also another file" in run("metric", "evaluate", "run.gin", "r.jsonl", flag, "run.gin", status=1, **files).err
    )
    assert (tmp_path / "run.gin").read_text() == files["run_gin"]
