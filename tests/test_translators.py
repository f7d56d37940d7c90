"""Marian, M2M100, NLLB, mBART, BART, mT5 and MADLAD-400 against transformers, and their languages."""

import functools
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.generation import generate, lanes, sampling
from tests.helpers import DATA, devices, forced_log_probs, records
from tests.number_words import NETWORK, RECIPE, VOCAB_SIZE

HOME = DATA / "translators"
FAMILIES = ["marian", "marian_multi", "m2m100", "nllb", "mbart", "mbart50", "bart", "mt5", "madlad"]
FOLDERS = [f"{age}/{name}" for name in FAMILIES for age in ("published", "resaved")]
STEPS = 36


def load(name, **options):
    return mbr_jax.load_model(HOME / "published" / name, precision="float32", **options)


@functools.cache
def english_to_german(folder):
    prefix = "" if folder.endswith("mt5") else None
    return mbr_jax.load_model(HOME / folder, langs="en-de", prefix=prefix, precision="float32")


def cases_of(name):
    return [case for case in records((HOME / "expected.jsonl").read_text("utf-8")) if case["model"] == name]


def column(cases, key):
    return [case[key] for case in cases]


def sample(model, sources, **options):
    """Small batches all have one shape, which is compiled once."""
    return mbr_jax.sample(model, sources, layout=devices(1), batch_size=8, **options)


def forced(model, source_ids, targets):
    given = list(model.opening[1:])
    table = forced_log_probs(model, source_ids, [given + target for target in targets])[:, len(given) :]
    return [steps[np.arange(len(target)), target] for steps, target in zip(table, targets, strict=True)]


def assert_forced(model, case):
    (log_probs,) = forced(model, case["source_ids"], [case["target_ids"]])
    np.testing.assert_allclose(log_probs, case["log_probs"], atol=2e-4)


def assert_greedy(model, cases, steps=STEPS):
    assert [model.encode(case["source"]) for case in cases] == column(cases, "source_ids")
    assert list(model.opening) == cases[0]["opening"]
    pools = sample(model, column(cases, "source"), num_samples=1, top_k=1, max_length=steps)
    assert [pool.candidates[0] for pool in pools] == column(cases, "greedy")
    assert [pool.num_tokens[0] for pool in pools] == column(cases, "greedy_tokens")
    np.testing.assert_allclose([pool.log_probs[0] for pool in pools], column(cases, "greedy_log_prob"), atol=2e-4)


def assert_beam(model, cases, steps=STEPS):
    pools = sample(model, column(cases, "source"), sampling="beam", max_length=steps)
    assert [pool.candidates[0] for pool in pools] == column(cases, "beam")
    np.testing.assert_allclose([pool.log_probs[0] for pool in pools], column(cases, "beam_log_prob"), atol=2e-4)


@pytest.mark.parametrize("folder", FOLDERS)
def test_matches_transformers(folder):
    model, cases = english_to_german(folder), cases_of(folder.split("/")[1])
    assert_forced(model, cases[-1])
    if folder == "resaved/madlad":
        # transformers 5 gives its tokenizer.json T5's id for unknown characters, which the last source has.
        cases = cases[:-1]
    assert_greedy(model, cases)
    assert_beam(model, cases)


@pytest.mark.download
def test_real_bart_matches_transformers():
    name = "facebook/bart-large-cnn"
    model, cases = mbr_jax.load_model(name, precision="float32"), cases_of(name)
    assert_greedy(model, cases, steps=8)
    assert_forced(model, cases[0])
    assert_beam(model, cases, steps=8)


def drawn_ids(model, sources, monkeypatch, **options):
    monkeypatch.setattr(model, "decode", lambda sequences: list(map(json.dumps, sequences)))
    pools = sample(model, sources, sampling="ancestral", **options)
    return pools, [list(map(json.loads, pool.candidates)) for pool in pools]


def test_a_forced_token_outlasts_a_full_cache_and_is_not_counted(monkeypatch):
    model, sources = english_to_german("published/bart"), column(cases_of("bart"), "source") * 4
    collections, collect = [], sampling._Queue._collect_slots
    monkeypatch.setattr(lanes, "CPU_CACHE_BYTES", 1)
    monkeypatch.setattr(generate, "BATCHES_PER_WINDOW", 100)
    monkeypatch.setattr(sampling._Queue, "_collect_slots", lambda queue: collections.append(collect(queue)))
    pools, drawn = drawn_ids(model, sources, monkeypatch, num_samples=30, temperature=3)
    assert collections
    for pool, targets in list(zip(pools, drawn, strict=True))[::5]:
        expected = [steps.sum() for steps in forced(model, model.encode(pool.source), targets)]
        np.testing.assert_allclose(pool.log_probs, expected, atol=1e-3)
        assert pool.num_tokens == list(map(len, targets))
    # Of 60 positions the start token takes one, and the last token drawn is never read.
    assert max(max(pool.num_tokens) for pool in pools) == 59


def test_lengths_beyond_the_learned_positions_are_refused():
    model = english_to_german("published/bart")
    with pytest.raises(MbrError, match="positions for 59 tokens; lower --max-length"):
        sample(model, ["a"], max_length=60)
    with pytest.raises(MbrError, match=r"61 tokens, but .* takes 60"):
        sample(model, ["#" * 59])


def test_marian_never_draws_its_padding(monkeypatch):
    model, case = english_to_german("published/marian"), cases_of("marian")[-1]
    _, (drawn,) = drawn_ids(model, [case["source"]], monkeypatch, num_samples=20, max_length=8)
    assert forced_log_probs(model, case["source_ids"], [case["target_ids"]])[..., model.start_id].max() > np.log(0.5)
    assert model.start_id not in np.concatenate(drawn)


@pytest.mark.parametrize("folder", [f for f in FOLDERS if f.endswith(("m2m100", "nllb", "mbart", "mbart50", "madlad"))])
def test_language_tokens_stay_out_of_the_text(folder):
    model = english_to_german(folder)
    (case, *_) = cases_of(folder.split("/")[1])
    assert model.decode([case["opening"] + case["source_ids"]]) == [case["source"]]


@pytest.mark.parametrize(
    ("name", "langs", "own", "short"),
    [
        ("nllb", "eng_Latn-deu_Latn", "eng_Latn-deu_Latn", "en-de"),
        ("nllb", "ar-zh_Hant", "arb_Arab-zho_Hant", "ar-zh"),
        ("nllb", "AST-eng", "ast_Latn-eng_Latn", "ast-en"),
        ("mbart", "en_XX-de_DE", "en_XX-de_DE", "en-de"),
        ("mbart50", "sl-zho", "sl_SI-zh_CN", "sl-zh"),
        ("m2m100", "deu-zu", "de-zu", "de-zu"),
        ("madlad", "fr-zh", "fr-zh", "fr-zh"),
        ("madlad", "fr-zho_Hant", "fr-zh_Hant", "fr-zh"),
        ("marian", None, "en-de", "en-de"),
        ("marian", "eng-deu", "eng-deu", "en-de"),
        ("marian_multi", "en-zh_Hans", "en-cmn_Hans", "en-zh"),
        ("bart", "de-en", "de-en", "de-en"),
    ],
)
def test_language_codes(name, langs, own, short):
    model = load(name, langs=langs)
    assert model.langs == short
    assert f"langs:{own}" in model.signature.split("|")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nllb", {"langs": "en-zh"}, "target language zh is ambiguous; choose from zho_Hans, zho_Hant"),
        ("nllb", {"langs": "de_Cyrl-en"}, "no source language de_cyrl; choose from deu_Latn.$"),
        ("nllb", {"prefix": ""}, "--langs SOURCE-TARGET; its languages are arb_Arab, "),
        ("mbart", {"langs": "en-sl"}, "no target language sl; choose from ar_AR, "),
        ("madlad", {}, "its targets are de, en, zh, zh_Hant.$"),
        ("marian", {"langs": "de-en"}, "trained for en-de, not for de-en"),
        ("marian", {"langs": "en-fr"}, "trained for en-de, not for en-fr"),
        ("marian_multi", {}, "its targets are cmn_Hans, cmn_Hant, deu, nds, nld"),
        ("marian_multi", {"langs": "fr-de"}, "trained for eng-gmw"),
        ("marian_multi", {"prefix": ">>fra<< "}, "no token >>fra<<"),
    ],
)
def test_languages_that_a_model_cannot_take(name, options, message):
    with pytest.raises(MbrError, match=message):
        load(name, **options)


def test_sources_may_bring_their_own_target_token():
    (case, *_) = cases_of("marian_multi")
    assert load("marian_multi", prefix="").encode(f">>deu<< {case['source']}") == case["source_ids"]


def copied(folder, to, file="config.json", **changes):
    shutil.copytree(HOME / folder, to)
    if changes:
        (to / file).write_text(json.dumps(json.loads((to / file).read_text("utf-8")) | changes))
    return to


def test_a_marian_model_from_a_group_takes_any_source(tmp_path):
    folder = copied("published/marian", tmp_path / "m", "tokenizer_config.json", source_lang="opus-mt-tc-big-gmq")
    assert mbr_jax.load_model(folder, langs="sv-de").langs == "sv-de"


def test_a_word_added_in_fine_tuning_is_one_token(tmp_path):
    last = load("m2m100", langs="en-de").vocab_size - 1
    added = {last: {"content": "council", "special": False}}
    folder = copied("published/m2m100", tmp_path / "m", "tokenizer_config.json", added_tokens_decoder=added)
    model = mbr_jax.load_model(folder, langs="en-de")
    tokens = model.encode("The council will")
    assert last in tokens
    assert model.decode([tokens]) == ["The council will"]


def test_an_mbart_for_one_pair(tmp_path, caplog):
    romanian = load("mbart", langs="en-ro").start_id
    folder = copied("published/mbart", tmp_path / "mbart-large-en-ro", decoder_start_token_id=romanian)
    assert mbr_jax.load_model(folder).langs == "en-ro"
    with pytest.raises(MbrError, match="no target language de; choose from ro_RO"):
        mbr_jax.load_model(folder, langs="en-de")
    mbr_jax.load_model(folder.rename(tmp_path / "tuned"), langs="en-de")
    assert "configured to translate into ro_RO" in caplog.text


def test_an_mt5_configuration_that_leaves_out_its_defaults(tmp_path):
    file = copied("published/mt5", tmp_path / "m") / "config.json"
    settings = json.loads(file.read_text())
    del settings["tie_word_embeddings"], settings["feed_forward_proj"]
    file.write_text(json.dumps(settings))
    assert_forced(mbr_jax.load_model(file.parent, precision="float32"), cases_of("mt5")[-1])


@pytest.mark.parametrize(
    ("folder", "lost", "message"),
    [
        ("published/marian", "target.spm", "no target.spm"),
        ("published/marian_multi", "target_vocab.json", "no target_vocab.json"),
        ("published/m2m100", "vocab.json", "no vocab.json"),
        ("published/bart", "merges.txt", "no merges.txt"),
        ("published/mbart50", "sentencepiece.bpe.model", "no tokenizer.json or sentencepiece.bpe.model"),
        ("resaved/nllb", "model.shared.weight", "lack encoder.embed_tokens.weight"),
        ("published/madlad", "lm_head.weight", "lack lm_head.weight"),
    ],
)
def test_incomplete_checkpoints(folder, lost, message, tmp_path):
    folder = copied(folder, tmp_path / "m")
    if lost.endswith(".weight"):
        tensors = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
        del tensors[lost]
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    else:
        (folder / lost).unlink()
    with pytest.raises(MbrError, match=message):
        mbr_jax.load_model(folder, langs="en-de")


def test_training_and_selection_refuse_other_framings(corpus, tmp_path):
    with pytest.raises(MbrError, match="can translate, but not be trained"):
        mbr_jax.train(tmp_path / "run", data=corpus, init=HOME / "published/marian")
    with pytest.raises(MbrError, match="can translate, but not be trained"):
        mbr_jax.select(corpus.folder, tmp_path / "kept", model=HOME / "published/nllb", trusted=corpus.folder)


def test_saved_models_and_runs_keep_the_settings_of_format_1(trained, corpus, dev, tmp_path):
    """Resuming compares these with what is stored, so one more would shut out every earlier run."""
    first = {"vocab_size": VOCAB_SIZE, "width": 32, "hidden_size": 64, "num_heads": 2, "head_size": 16}
    first |= {"num_layers": 1, "num_decoder_layers": 1, "activation": "relu", "gated": False, "use_bias": True}
    first |= {"scale_queries": True, "norm": "layer", "norm_first": True, "norm_epsilon": 1e-6}
    first |= {"positions": "sinusoidal", "max_positions": 512, "relative_buckets": 32, "relative_max_distance": 128}
    first |= {"embedding_size": None, "num_segments": 0, "share_embeddings": False, "tie_output": False}
    first |= {"logit_scale": 1.0}
    assert json.loads((trained / "model/config.json").read_text())["network"] == first
    folder = shutil.copytree(trained, tmp_path / "run")
    settings = RECIPE | {"steps": 601, "checkpoint_every": 200, "layout": devices(1)}
    assert mbr_jax.train(folder, data=corpus, dev=dev, network=NETWORK, **settings).step == 601
