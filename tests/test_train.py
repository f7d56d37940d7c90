"""Whole runs of training, and what stops them."""

import json
import re
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
import sacrebleu
import safetensors.numpy

import mbr_jax
from mbr_jax.training.translation import TranslationJob
from tests.helpers import ROOT, devices, logged, weights_of
from tests.number_words import NETWORK, RECIPE, SHAPE, VOCAB_SIZE, as_tsv, flags, sentences, write_tsv

pytest.importorskip("gin")
from mbr_jax.cli.gin_files import read_gin

UNSEEN = sentences(30, seed=2)


@pytest.fixture
def train(corpus, tmp_path):
    def train(name="run", **changes):
        settings = RECIPE | {"data": corpus, "network": NETWORK, "layout": devices(1), "checkpoint_every": 2}
        return mbr_jax.train(tmp_path / name, **settings | changes)

    return train


@pytest.mark.parametrize("method", ["--sampling beam", "-n 16 -u chrf"])
def test_from_raw_bitext_to_translations(method, trained, run):
    sources, references = zip(*UNSEEN, strict=True)
    output = run("translate", "a.en", "-m", trained, *method.split(), a_en="\n".join(sources)).out
    assert np.mean(np.array(output.splitlines()) == references) >= 0.9


def test_dev_bleu_is_sacrebleus_and_picks_the_model(trained, dev):
    sources, references = zip(*(line.split("\t") for line in dev.read_text("utf-8").splitlines()), strict=True)
    pools = mbr_jax.sample(mbr_jax.load_model(trained, precision="float32"), sources, sampling="beam")
    bleu = sacrebleu.corpus_bleu([pool.candidates[0] for pool in pools], [references]).score
    assert max(entry["bleu"] for entry in logged(trained, "dev")) == pytest.approx(bleu)


def test_a_run_leaves_logs_for_tensorboard(trained):
    events = b"".join(path.read_bytes() for path in (trained / "tensorboard").iterdir())
    assert all(tag in events for tag in (b"train/loss", b"train/tokens_per_second", b"dev/bleu"))


@pytest.mark.parametrize(("pick_by", "step"), [("bleu", 2), ("loss", 4)])
def test_the_best_model_outlasts_worse_ones_and_a_restart(pick_by, step, train, tmp_path, monkeypatch):
    scores = iter([{"bleu": 9.0, "loss": 3.0}, {"bleu": 8.0, "loss": 1.0}, {"bleu": 7.0, "loss": 2.0}])
    train("plain", steps=step)
    monkeypatch.setattr(TranslationJob, "evaluate", lambda *_: next(scores))
    train(steps=4, pick_by=pick_by)
    assert train(steps=6, pick_by=pick_by).best_step == step
    np.testing.assert_equal(weights_of(tmp_path / "run"), weights_of(tmp_path / "plain"))


def test_steps_that_share_a_call_are_the_steps_taken_singly(train, tmp_path):
    train("singly", steps=9, log_every=1)
    train(steps=9, checkpoint_every=100)
    np.testing.assert_equal(weights_of(tmp_path / "run"), weights_of(tmp_path / "singly"))
    assert logged(tmp_path / "run")[-1]["examples"] == logged(tmp_path / "singly")[-1]["examples"]


def test_a_run_resumes_on_other_devices(train, tmp_path):
    train("plain", steps=4, log_every=1)
    train(steps=2, log_every=1)
    train(steps=4, log_every=1, layout=devices(4), shard_parameters=True)
    plain, resumed = ([entry["loss"] for entry in logged(tmp_path / name)] for name in ("plain", "run"))
    assert resumed == pytest.approx(plain, rel=1e-5)


def test_an_epoch_has_every_pair_once_and_the_next_has_another_order(corpus):
    from mbr_jax.training.data import CorpusData

    stream = CorpusData(corpus).pairs(0, seed=0, length=32)
    first, second = ([str(next(stream)) for _ in corpus] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == sorted(map(str, corpus))


def test_init_starts_from_a_model(train, trained, tmp_path):
    train(steps=1, init=trained, network=None)
    assert logged(tmp_path / "run")[0]["loss"] < 0.2 * logged(trained)[0]["loss"]


def test_a_loss_that_turns_nan_stops_the_run_and_the_checkpoint_stays(train, tmp_path, monkeypatch):
    train("plain", steps=4)
    train(steps=2)
    before, loss = weights_of(tmp_path / "run"), TranslationJob.loss
    with monkeypatch.context() as patch:
        patch.setattr(TranslationJob, "loss", lambda *arguments: loss(*arguments) | {"loss": np.float32("nan")})
        with pytest.raises(mbr_jax.MbrError, match=r"loss is NaN at step 3\. The checkpoint of step 2"):
            train(steps=4)
    np.testing.assert_equal(weights_of(tmp_path / "run"), before)
    train(steps=4)
    np.testing.assert_equal(weights_of(tmp_path / "run"), weights_of(tmp_path / "plain"))


def test_a_weight_that_is_nan_is_not_exported_even_if_no_batch_reads_it(train, trained, tmp_path):
    weights, model = weights_of(trained), shutil.copytree(trained / "model", tmp_path / "model")
    weights["encoder.embedding.tokens.embedding"][5] = np.nan
    safetensors.numpy.save_file(weights, model / "model.safetensors")
    with pytest.raises(mbr_jax.MbrError, match="weight is NaN"):
        train(steps=1, init=model)
    assert not (tmp_path / "run/model").exists()


def test_a_wild_learning_rate_gets_its_cause(train):
    with pytest.raises(mbr_jax.MbrError, match=r"(NaN|infinite) at step .* lower the learning rate"):
        train(steps=20, learning_rate=1e30)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 0.5}, "learning_rate was 0.01, and is now 0.5"),
        ({"langs": "de-en", "dev": None}, "langs was en-de"),
        ({"network": mbr_jax.Architecture(**vars(NETWORK) | {"width": 16})}, "width was 32"),
    ],
)
def test_a_folder_of_another_configuration_is_refused_and_untouched(changes, message, train, trained, dev, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    with pytest.raises(mbr_jax.MbrError, match=message):
        train(**{"dev": dev} | changes)
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("name", ["checkpoints", "checkpoint_1000"])
def test_a_folder_of_something_else_is_refused(name, train, tmp_path):
    (tmp_path / "run" / name).mkdir(parents=True)
    with pytest.raises(mbr_jax.MbrError, match="something else"):
        train()


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with filelock.FileLock(tmp_path / "run/run.lock"), pytest.raises(mbr_jax.MbrError, match="another run"):
        train()


def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(train, tmp_path):
    train(steps=4)
    expected = weights_of(tmp_path / "run")
    shutil.rmtree(tmp_path / "run/checkpoints/4/state")
    with pytest.raises(mbr_jax.MbrError, match="checkpoints/4 cannot be read"):
        train(steps=6)
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    (tmp_path / "run/log.jsonl").write_bytes(b'{"st\0\0\n')
    train(steps=4)
    np.testing.assert_equal(weights_of(tmp_path / "run"), expected)


def test_a_wrong_vocabulary_is_refused(train, trained, tmp_path):
    other = mbr_jax.prepare(write_tsv(tmp_path / "a.tsv", UNSEEN), tmp_path / "a", langs="en-de", vocab_size=VOCAB_SIZE)
    with pytest.raises(mbr_jax.MbrError, match="another vocabulary"):
        train(data=other, init=trained)
    with pytest.raises(mbr_jax.MbrError, match=r"368 pieces, but network\.vocab_size is 32,000"):
        train(network=mbr_jax.Architecture(vocab_size=32_000))
    model = shutil.copytree(trained / "model", tmp_path / "model")
    shutil.copy(other.folder / "spiece.model", model)
    with pytest.raises(mbr_jax.MbrError, match="not the vocabulary that it was trained with"):
        mbr_jax.load_model(model)


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        ("--dev a.en a.de", {"a_en": "one\ntwo\n", "a_de": "eins\n"}, "a.de has 1"),
        ("--dev a.tsv", {"a_tsv": "one\teins\n\tzwei\n"}, "line 2 is blank on one side"),
        ("--dev a.tsv", {"a_tsv": as_tsv([("one " * 600, "eins")])}, "line 1 has more than 511 tokens"),
        ("--dev a.tsv --langs de-en", {"a_tsv": as_tsv(UNSEEN)}, "the other way round"),
        ("--dev a.tsv --tokenize words", {"a_tsv": as_tsv(UNSEEN)}, "tokenizer"),
        ("--workdir s3://bucket/run", {}, "mounted file system"),
        ("--gin.train.init=2027", {}, "needs quotes"),
        ("--gin.train.row_length=4", {}, "row_length is 4"),
        ("--gin.network.num_heads=5", {}, "multiple of the 5 heads"),
        ("--dropout 1", {}, "dropout"),
        ("--coordinator 127.0.0.1:1", {}, "--num-processes"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, files, message, corpus, run):
    command = "train", "--data", corpus.folder, "--workdir", "run", *flags(), *arguments.split()
    assert message in run(*command, status=1, **files).err
    assert not Path("run").exists()


def test_a_dry_run_prints_a_gin_file_and_writes_nothing(corpus, trained, run):
    plan = run("train", "--data", corpus.folder, "--workdir", "run", "--dry-run", *flags()).out
    assert f"Parameters: {sum(weight.size for weight in weights_of(trained).values()):,}" in plan
    assert "Memory per device" in plan
    assert not Path("run").exists()
    assert run("train", "plan.gin", "--dry-run", plan_gin=plan).out.splitlines()[-3:] == plan.splitlines()[-3:]


@pytest.mark.parametrize(("size", "millions"), [("big", 375), ("base", 93)])
def test_the_papers_configurations(size, millions):
    from mbr_jax.recipes import Training

    forward, back = (read_gin([f"{ROOT}/configs/transformer_{size}{suffix}.gin"], []) for suffix in ("", "_de_en"))
    assert (forward["train"].pop("langs"), back["train"].pop("langs")) == ("en-de", "de-en")
    assert forward == back
    options = Training(**forward["train"])
    assert (options.steps, options.batch_tokens, options.label_smoothing) == (300_000, 43_000, 0)
    job = TranslationJob(options, mbr_jax.Architecture(**forward["network"]), None)
    assert round(sum(leaf.size for leaf in job.skeleton.shapes.values()) / 1e6) == millions
    files = "gin/t5x/model.gin", "configs/t5x/transformer_base.gin", f"configs/t5x/transformer_{size}.gin"
    t5x = dict(re.findall(r"^ *(\w+) = ([\d.]+)$", "".join((ROOT / name).read_text() for name in files), re.MULTILINE))
    shape = {name: int(value) for name, value in t5x.items() if name in SHAPE}
    assert mbr_jax.Architecture(vocab_size=32_000, **shape) == mbr_jax.Architecture(**forward["network"])
    assert (float(t5x["LEARNING_RATE"]), int(t5x["BATCH_SIZE"])) == (options.learning_rate, job.rows)


def test_a_model_knows_its_one_direction(trained):
    assert mbr_jax.load_model(trained).langs == "en-de"
    with pytest.raises(mbr_jax.MbrError, match="trained for en-de, not for de-en"):
        mbr_jax.load_model(trained, langs="de-en")


def test_a_later_model_format_is_refused(trained, tmp_path):
    card = shutil.copytree(trained / "model", tmp_path / "model") / "config.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"model_format": 2}))
    with pytest.raises(mbr_jax.MbrError, match="upgrade"):
        mbr_jax.load_model(card.parent)


def test_selection_ranks_clean_pairs_first(trained, run):
    clean, others = sentences(150, seed=3), sentences(50, seed=4)
    noisy = [(source, source) for source, _ in others]
    for name, pairs in {"mixed": clean + noisy, "trusted": sentences(200, seed=6)}.items():
        mbr_jax.prepare(write_tsv(f"{name}.tsv", pairs), name, langs="en-de", vocabulary=trained)
    mbr_jax.train("base", data="mixed", init=trained, steps=40, layout=devices(1), **RECIPE)
    command = "select mixed -m base --trusted trusted --keep 0.75 --epochs 30 --learning-rate 0.003 -o kept"
    run(*command.split(), "--gin.select.batch_tokens=1024")
    gains, kept = np.load("kept/gains.npy"), mbr_jax.Corpus("kept")
    assert np.mean(gains[:150, None] > gains[150:]) > 0.95
    best = [pair for pair, gain in zip(clean + noisy, gains, strict=True) if gain >= np.sort(gains)[50]]
    assert [tuple(kept.texts(index)) for index in range(len(kept))] == best
