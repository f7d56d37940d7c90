"""Pre-training, fine-tuning and distillation of a BLEURT."""

import json
import math
import shutil

import numpy as np
import pytest
import safetensors
from scipy import stats

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.checkpoints.pytorch import read_weights
from mbr_jax.metric_recipes import Distillation, FineTuning, Pretraining
from mbr_jax.synthetic import SIGNALS, Synthesis
from tests.helpers import DATA, ROOT, devices, logged, records, weights_of
from tests.metrics import METRICS
from tests.toy_ratings import QUICK, as_lines, saved, toy_ratings

pytest.importorskip("tensorboardX")
from mbr_jax.training import loop, teacher
from mbr_jax.training.objectives import Signals

RATINGS = DATA / "tuning/ratings.jsonl"
EXPECTED = json.loads((DATA / "tuning/expected.json").read_text())
ONE = {"layout": devices(1)}


def scores_of(checkpoint, ratings=None):
    ratings = ratings or records(RATINGS.read_text())
    utility = mbr_jax.load_utility("bleurt", checkpoint=checkpoint, precision="float32")
    return mbr_jax.score(*([rating[key] for rating in ratings] for key in ("candidate", "reference")), utility).segments


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """From a masked language model, on ratings of 0 to 100."""
    folder = tmp_path_factory.mktemp("tuned")
    data = saved(folder / "ratings.jsonl", [r | {"score": 100 + 25 * r["score"]} for r in toy_ratings(400)])
    settings = QUICK | {"steps": 300, "checkpoint_every": 100, "recipe": "plain"}
    return folder / "run", mbr_jax.finetune(
        data, folder / "run", init=DATA / "tuning/roberta", layers=1, **settings, **ONE
    )


@pytest.mark.parametrize(("name", "count"), [("bert", 1), ("rembert", 3), ("tuning/roberta", 4)])
def test_fine_tuning_matches_pytorch(name, count, tmp_path):
    np.testing.assert_allclose(scores_of(DATA / name), EXPECTED[name]["before"], atol=2e-5)
    settings = {key: EXPECTED[key] for key in ("steps", "learning_rate")} | {"schedule": "constant", "warmup_steps": 0}
    settings |= {"dropout": 0, "weight_decay": 0, "dev_share": 0, "batch_size": 10, "precision": "float32"}
    mbr_jax.finetune(RATINGS, tmp_path, init=DATA / name, layout=devices(count), **settings)
    assert np.abs(np.subtract(EXPECTED[name]["after"], EXPECTED[name]["before"])).max() > 0.02
    np.testing.assert_allclose(scores_of(tmp_path), EXPECTED[name]["after"], atol=1e-4)
    # What transformers needs to load it.
    with safetensors.safe_open(tmp_path / "model/model.safetensors", "numpy") as file:
        assert (file.metadata()["format"], set(file.keys())) == ("pt", read_weights(find_folder(DATA / name)).keys())


def test_it_learns_on_the_scale_of_the_ratings_and_keeps_the_best(tuned):
    folder, progress = tuned
    test = toy_ratings(100, seed=1)
    assert np.abs(np.subtract(scores_of(folder, test), [100 + 25 * r["score"] for r in test])).mean() < 8
    best = max(logged(folder, "dev"), key=lambda entry: (entry["kendall"], entry["step"]))
    assert (progress.best_step, progress.best_scores["kendall"]) == (best["step"], best["kendall"])


def test_the_dev_score_is_that_of_the_saved_model(tmp_path):
    dev = [r | {"references": [r["reference"], "the rain"]} for r in toy_ratings(30, seed=2)]
    dev[0]["source"] = "Regen"
    data = saved(tmp_path / "train.jsonl", toy_ratings(60) + dev[2:4] + toy_ratings(2, seed=9, source="Regen"))
    settings = {"init": METRICS / "xlmr", "dev": saved(tmp_path / "dev.jsonl", dev), "steps": 4, **QUICK, **ONE}
    progress = mbr_jax.finetune(data, tmp_path / "run", precision="float32", **settings)
    both = [scores_of(tmp_path / "run", ratings) for ratings in (dev, [r | {"reference": "the rain"} for r in dev])]
    tau = stats.kendalltau(np.max(both, axis=0), [r["score"] for r in dev])[0]
    assert progress.best_scores["kendall"] == pytest.approx(tau, abs=0.005)
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["data"].startswith("60 pairs")


@pytest.mark.parametrize("name", ["bleurt_wordpiece", "bleurt_rembert", "bleurt_rembert_port"])
def test_a_published_bleurt_that_learns_nothing_keeps_its_scores(name, shared, tmp_path):
    start, cases = shared / "fixtures" / name, records(RATINGS.read_text())
    data = saved(tmp_path / "r.jsonl", [case | {"score": 5 + 3 * case["score"]} for case in cases])
    folder = tmp_path / "bleurt-mine-128"
    mbr_jax.finetune(data, folder, init=start, steps=1, learning_rate=0, recipe="plain", **ONE)
    cases += [{"reference": "Größe, naïve! " * 200, "candidate": "ΟΔΟΣ 北京 " * 200}]
    np.testing.assert_allclose(scores_of(folder, cases), scores_of(start, cases), atol=1e-5)


def test_a_run_resumes_to_the_same_weights_and_refuses_other_ratings(tmp_path, monkeypatch):
    data = saved(tmp_path / "ratings.jsonl", toy_ratings(40))
    settings = QUICK | ONE | {"init": DATA / "bert", "steps": 9, "checkpoint_every": 3, "dev_share": 0}
    settings |= {"dropout": 0.1, "recipe": "v0.2"}
    mbr_jax.finetune(data, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        review = loop._review

        def interrupted(job, weights, progress, *rest):
            if progress.step == 9:
                raise KeyboardInterrupt
            review(job, weights, progress, *rest)

        patch.setattr(loop, "_review", interrupted)
        mbr_jax.finetune(data, tmp_path / "broken", **settings)
    mbr_jax.finetune(data, tmp_path / "broken", **settings)
    np.testing.assert_equal(weights_of(tmp_path / "broken"), weights_of(tmp_path / "whole"))

    saved(data, [rating | {"score": rating["score"] ** 2} for rating in toy_ratings(40)])
    with pytest.raises(MbrError, match="another configuration: ratings"):
        mbr_jax.finetune(data, tmp_path / "whole", **settings)


def synthetic(count, seed=0):
    def signals(share):
        values = {name: [share] * size for name, size in SIGNALS.items()}
        return values | {"entailment": [1 - share, share, 0], "backtranslated": [float(share > 0), float(share == 0)]}

    return [rating | signals(-rating["score"] / 4) for rating in toy_ratings(count, seed)]


def test_the_loss_of_pre_training_is_the_papers():
    targets, outputs = np.random.default_rng(0).random((2, 6, 16))
    objective = Signals(targets, targets, {"rouge": 0.5, "likelihood": 1, "entailment": 2})
    for output, target, loss in zip(outputs, targets, objective.losses(outputs, targets), strict=True):
        errors = ((output - target) / targets.std(axis=0)) ** 2
        entropy = -sum(target[k] * math.log(math.exp(output[k]) / np.exp(output[11:14]).sum()) for k in (11, 12, 13))
        assert loss == pytest.approx(0.5 * sum(errors[1:4]) / 3 + sum(errors[7:11]) / 4 + 2 * entropy, rel=1e-5)


def test_pre_training_learns_the_signals_in_use_and_leads_to_fine_tuning(run, tmp_path):
    data = as_lines({key: value for key, value in pair.items() if key != "rouge"} for pair in synthetic(300))
    common = "--init", DATA / "tuning/roberta", "--workdir", "pre", "--learning-rate", 3e-3, "--steps", 150
    assert 'line 1: "rouge" is missing' in run("metric", "pretrain", "s.jsonl", *common, s_jsonl=data, status=1).err
    options = "--without rouge bleu --task-weights likelihood=2 --dev-share 0.1 --dropout 0"
    run("metric", "pretrain", "s.jsonl", *common, *options.split())
    last = logged(tmp_path / "pre", "dev")[-1]
    assert last.keys() - {"step", "split", "loss"} == SIGNALS.keys() - {"rouge", "bleu"}
    assert last["likelihood"] < 0.3 and last["backtranslated"] < 0.4
    assert not weights_of(tmp_path / "pre")["classifier.out_proj.bias"][1:4].any()

    assert "metric finetune" in run("score", "s.jsonl", "-u", "bleurt=pre", status=1).err
    run("metric", "finetune", "run.gin", "s.jsonl", "--workdir", "run", run_gin="finetune.init='pre'\nfinetune.steps=2")
    assert len(run("score", "s.jsonl", "-u", "bleurt=run").out.split()) == 300


def test_a_student_learns_its_teachers_scores_which_are_computed_once(tuned, tmp_path, monkeypatch):
    texts = toy_ratings(400, seed=3)
    pools = [{"candidates": [rating["candidate"] for rating in texts[start : start + 8]]} for start in range(0, 80, 8)]
    unrated = [{key: rating[key] for key in ("reference", "candidate")} for rating in texts]
    data = saved(tmp_path / "text.jsonl", unrated), saved(tmp_path / "pools.jsonl", pools)
    settings = QUICK | ONE | {"teacher": tuned[0], "init": DATA / "bert", "layers": 1, "pairs_per_pool": 5}
    mbr_jax.distill(data, tmp_path / "run", steps=300, checkpoint_every=300, **settings)
    test = toy_ratings(60, seed=4)
    assert np.abs(np.subtract(scores_of(tmp_path / "run", test), scores_of(tuned[0], test))).mean() < 10
    assert 440 <= len(np.load(next((tmp_path / "run/teacher").iterdir()))) <= 450

    monkeypatch.setattr(teacher, "outputs_of", None)
    assert mbr_jax.distill(data, tmp_path / "run", steps=300, precision="bfloat16", **settings).step == 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("finetune r.jsonl", "give --init MODEL"),
        ("finetune r.jsonl --init bert --layers 3", "layers must be a whole number from 1 to 2"),
        ("finetune r.jsonl --init t5", "model type is 't5'"),
        ("finetune r.jsonl bad.jsonl --init bert", 'bad.jsonl, line 2: "score" is nan'),
        ("finetune r.jsonl r.jsonl --init bert", "only once"),
        ("finetune r.jsonl --init bert --dev r.jsonl", "no ratings are left"),
        ("finetune r.jsonl --init bert --split-by system --split 2", "have 2 systems"),
        ("finetune r.jsonl --init bert --epochs 1 --steps 5", "not both"),
        ("finetune flat.jsonl --init bert", "all its ratings are 1"),
        ("pretrain r.jsonl --init bert --task-weights blue=1", "unknown signal 'blue'"),
        ("distill r.jsonl --init bert --teacher roberta", "teacher roberta: its network does not end in a single"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(arguments, message, run, tmp_path):
    for folder in (DATA / "bert", DATA / "t5", METRICS / "roberta"):
        shutil.copytree(folder, tmp_path / folder.name)
    files = {"r_jsonl": as_lines(toy_ratings(8)), "flat_jsonl": as_lines(toy_ratings(8, score=1))}
    files["bad_jsonl"] = as_lines([toy_ratings(2)[0] | {"score": score} for score in (1, math.nan)])
    assert message in run("metric", *arguments.split(), "--workdir", "run", status=1, **files).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("config", sorted(path.name for path in (ROOT / "configs/metric").glob("*.gin")))
def test_packaged_configs_are_valid(config, tmp_path, monkeypatch):
    read_gin = pytest.importorskip("mbr_jax.cli.gin_files").read_gin
    monkeypatch.chdir(tmp_path)
    groups = {name: bound for name, bound in read_gin([f"configs/metric/{config}"], []).items() if bound}
    assert groups
    kinds = {"synthesize": Synthesis, "pretrain": Pretraining, "finetune": FineTuning, "distill": Distillation}
    for name, bound in groups.items():
        kinds[name](**{key: value for key, value in bound.items() if key != "init"})
