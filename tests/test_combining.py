"""Reranking, the QE filter and ensembles, against plain loops."""

import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import TER

import mbr_jax
from mbr_jax import MbrError
from tests.helpers import DATA, SACREBLEU, double_loop, records
from tests.metrics import METRICS, TEXTS, tiny

pools = st.lists(st.sampled_from(["ja", "", "ja doch", "nein doch", "doch ja nein", "na ja"]), min_size=1, max_size=9)
SOURCE = "yes indeed"
KIWI = f"cometkiwi={METRICS / 'cometkiwi'}"
POOL = {"source": TEXTS["corpus"][0], "candidates": TEXTS["corpus"][5:] + TEXTS["corpus"][6:8]}


def length_fit(hypothesis, source):
    return -abs(len(hypothesis) - len(source))


@given(candidates=pools, algorithm=st.sampled_from(["rerank", "exact"]))
def test_reranking_makes_one_call_for_each_text(candidates, algorithm):
    choice = mbr_jax.decode(candidates, length_fit, source=SOURCE, algorithm=algorithm, nbest=9)
    ranked = sorted(dict.fromkeys(candidates), key=lambda text: -length_fit(text, SOURCE))
    assert [entry.text for entry in choice.nbest] == ranked
    assert [entry.expected_utility for entry in choice.nbest] == pytest.approx([length_fit(t, SOURCE) for t in ranked])
    assert choice.pairs_scored == len(ranked)


@given(candidates=pools, keep=st.none() | st.integers(1, 10), references=st.none() | pools)
def test_the_filter_keeps_the_best_draws(candidates, keep, references):
    order = sorted(
        range(len(candidates)), key=lambda i: (-length_fit(candidates[i], SOURCE), candidates.index(candidates[i]))
    )
    draws = sorted(order[: keep or (len(candidates) + 1) // 2])
    kept = [candidates[draw] for draw in draws]
    matrix = double_loop(SACREBLEU["chrf"], kept, references or kept)
    options = {"qe_filter": length_fit, "qe_keep": keep, "pseudo_references": references, "return_matrix": True}
    choice = mbr_jax.decode(candidates, "chrf", source=SOURCE, **options)
    means = matrix.mean(axis=1)
    assert choice.index == draws[np.flatnonzero(means > means.max() - 1e-9)[0]] == candidates.index(choice.text)
    assert choice.pairs_scored == len(set(candidates)) + len(set(kept)) * len(set(references or kept))
    assert choice.matrix.shape == (len(candidates), len(references or candidates))
    np.testing.assert_allclose(choice.matrix[~np.isnan(choice.matrix)], matrix.ravel(), atol=1e-4)


def means_of_members(candidates):
    chrf, ter = (double_loop(metric, candidates, candidates).mean(axis=1) for metric in (SACREBLEU["chrf"], TER()))
    return np.array([chrf, -ter, [length_fit(text, SOURCE) for text in candidates]])


@given(candidates=pools)
def test_a_weighted_ensemble_subtracts_error_rates(candidates):
    utility = mbr_jax.load_utility(["chrf", "ter", length_fit], weights=[1, 0.5, 3])
    choice, sums = mbr_jax.decode(candidates, utility, source=SOURCE), [1, 0.5, 3] @ means_of_members(candidates)
    assert (choice.expected_utility, sums[choice.index]) == pytest.approx((sums.max(),) * 2, abs=1e-4)
    assert choice.pairs_scored == 2 * len(set(candidates)) ** 2 + len(set(candidates))


@given(candidates=pools)
def test_an_ensemble_by_mean_rank(candidates):
    firsts = sorted(set(map(candidates.index, candidates)))
    ranks = scipy.stats.rankdata(-means_of_members(candidates)[:, firsts].round(4), axis=1).mean(axis=0)
    choice = mbr_jax.decode(candidates, ["chrf", "ter", length_fit], source=SOURCE, nbest=9)
    assert [entry.index for entry in choice.nbest] == [firsts[row] for row in np.argsort(ranks, kind="stable")]
    assert [entry.expected_utility for entry in choice.nbest] == pytest.approx(sorted(ranks))


def test_metricx_reranks_without_its_reference():
    choice = mbr_jax.decode(mbr_jax.Pool(**POOL), tiny("metricx"), algorithm="rerank")
    errors = mbr_jax.score(POOL["candidates"], None, tiny("metricx-qe"), sources=[POOL["source"]] * 7).segments
    assert (choice.index, choice.expected_utility) == (np.argmin(errors), pytest.approx(min(errors), abs=1e-4))
    assert choice.signature.startswith("utility:metricx-qe|")


@pytest.mark.parametrize(
    ("arguments", "utility", "options"),
    [
        (("-u", KIWI, "-a", "rerank"), KIWI, {"algorithm": "rerank"}),
        (("--qe-filter", KIWI, "--qe-keep", "3", "--precision", "float32"), "chrf", {"qe_filter": KIWI, "qe_keep": 3}),
        (("-u", "sbleu", "-u", KIWI, "--lowercase"), [{"name": "sbleu", "lowercase": True}, KIWI], {}),
        (("-u", "chrf", "-u", "ter", "--weights", "2,1"), {"name": ["chrf", "ter"], "weights": [2, 1]}, {}),
        (("--gin_file=mix.gin",), {"name": [{"name": "chrf", "lowercase": True}, "ter"], "weights": [1, 2]}, {}),
    ],
)
def test_the_command_reaches_the_same_functions(arguments, utility, options, run):
    config = "load_utility.name = [{'name': 'chrf', 'lowercase': True}, 'ter']\nload_utility.weights = [1, 2]"
    result = run("decode", "p.jsonl", "--format", "jsonl", *arguments, p_jsonl=json.dumps(POOL), mix_gin=config)
    (record,), choice = records(result.out), mbr_jax.decode(mbr_jax.Pool(**POOL), utility, **options)
    for field in ("index", "expected_utility", "pairs_scored", "signature"):
        assert record[field] == getattr(choice, field)
    assert choice.signature in result.err


def test_the_filter_shares_options_that_the_utility_lacks(run):
    options = "--qe-filter", KIWI, "--precision", "bfloat16", "--base-model", METRICS / "xlmr"
    assert "|precision:bfloat16)|qe_keep:half" in run("decode", "p.jsonl", *options, p_jsonl=json.dumps(POOL)).err
    assert "reads no reference" in run("decode", "p.jsonl", "-u", KIWI, "-r", "p.jsonl", status=1).err


def test_translate_with_a_filter_and_a_blank_line(run):
    model = "-m", DATA / "t5", "--langs", "en-de", "-n", "6", "--max-length", "8", "--format", "jsonl"
    result = run(
        "translate", "s.txt", *model, "-u", f"comet={METRICS / 'comet'}", "--qe-filter", KIWI, s_txt="Rain.\n\n"
    )
    first, blank = records(result.out)
    assert (blank["text"], first["pairs_scored"] <= 6 + 9) == ("", True)
    assert "|qe_filter:(utility:cometkiwi|" in first["signature"]


def test_score_with_sources_from_text_or_json(run):
    hypotheses, references, sources = TEXTS["corpus"][5:7], TEXTS["corpus"][7:9], TEXTS["corpus"][:2]
    rows = zip(hypotheses, references, sources, strict=True)
    files = {"h_txt": "\n".join(hypotheses), "r_txt": "\n".join(references), "s_txt": "\n".join(sources)}
    files["p_jsonl"] = "\n".join(json.dumps({"candidate": h, "reference": r, "source": s}) for h, r, s in rows)
    for name, flags in (("comet", ("-r", "r.txt")), ("cometkiwi", ())):
        expected = mbr_jax.score(hypotheses, references if flags else None, tiny(name), sources=sources).segments
        for inputs in (("h.txt", "-s", "s.txt", *flags), ("p.jsonl",)):
            result = run("score", *inputs, "-u", f"{name}={METRICS / name}", "--precision", "float32", **files)
            assert list(map(float, result.out.split())) == pytest.approx(expected, abs=1e-6)
    assert "reads no reference" in run("score", "h.txt", "-s", "s.txt", "-r", "r.txt", "-u", KIWI, status=1).err
    assert "chrf needs references" in run("score", "h.txt", "-s", "s.txt", status=1).err
    lacking = files["p_jsonl"] + '\n{"candidate": "a"}'
    assert 'line 3: "source" is missing' in run("score", "p.jsonl", "-u", KIWI, p_jsonl=lacking, status=1).err


@pytest.mark.parametrize(
    ("utility", "options", "message"),
    [
        ("chrf", {"algorithm": "rerank"}, "cannot rerank or filter; use comet-qe, cometkiwi, metricx-qe"),
        ("comet", {"algorithm": "rerank"}, "cannot rerank"),
        (f"comet={METRICS / 'comet'}", {"algorithm": "rerank"}, "reranking: comet needs a reference"),
        ("chrf", {"qe_filter": "bleurt"}, "bleurt needs a reference"),
        ("chrf", {"qe_keep": 2}, "needs a --qe-filter"),
        (length_fit, {"algorithm": "rerank", "exclude_self": True}, "exclude-self"),
        (["chrf", "ter"], {"return_matrix": True}, "give the ensemble --weights"),
        ({"name": ["chrf", "ter"], "weights": [1]}, {}, "one weight for each utility, not 1 for 2"),
        ({"name": ["chrf", "ter"], "weights": [1, -1]}, {}, "a weight must be"),
        ({"name": ["chrf", "ter"], "layer": 3}, {}, "chrf or ter does not support layer"),
        ({"name": ["yisi", "bleurt"], "checkpoint": "x"}, {}, "NAME=CHECKPOINT"),
        ("chrf=folder", {}, "chrf does not support checkpoint"),
        ([], {}, "empty"),
        (length_fit, {"exclude_self": True}, "no pair for --exclude-self"),
    ],
    ids=range(14),
)
def test_what_does_not_go_together(utility, options, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.decode(["a", "b"], utility, source=SOURCE, **options)
