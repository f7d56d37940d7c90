"""Training a BLEURT. Each stage resumes the run in `workdir`, and `-u bleurt --checkpoint WORKDIR` loads its best."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mbr_jax.checkpoints.bleurt import BleurtCheckpoint, load_bleurt, load_start
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.devices import Layout, resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.files.metric_data import read_synthetic, read_unlabelled
from mbr_jax.files.rating_files import Path, Paths, read_ratings
from mbr_jax.metric_recipes import Distillation, FineTuning, MetricTraining, Pretraining
from mbr_jax.progress import logger
from mbr_jax.ratings import Rating, chosen, held_out, inputs_of
from mbr_jax.training.loop import Progress, fit
from mbr_jax.training.metric import MetricJob
from mbr_jax.training.objectives import Regression, Signals
from mbr_jax.training.rating_recipes import added, rescaled
from mbr_jax.training.teacher import Teacher
from mbr_jax.training.workdir import Workdir, digest

FEW_DEV_PAIRS = 30


def pretrain(data: Paths, workdir: Path, *, init: Path, layout: Layout | None = None, **settings: Any) -> Progress:
    """Teaches an encoder the signals of synthetic pairs. The result is an `init` for `finetune`.

    Args:
        data: Files from `synthesize`.
        init: A BERT, RoBERTa, XLM-R or RemBERT encoder.
        **settings: The fields of `Pretraining`.
    """
    options = Pretraining(**settings)
    pairs, targets = read_synthetic(data, list(options.tasks))
    is_dev = held_out(pairs, options.dev_share)
    objective = Signals(targets[~is_dev], targets[is_dev], options.tasks)
    start = _start(init, targets.shape[1], options)
    job = MetricJob(options, start, *_divided(pairs, is_dev), objective, {"signals": digest({"targets": targets})})
    return _fit(job, workdir, layout)


def finetune(
    data: Paths, workdir: Path, *, init: Path, dev: Paths | None = None, layout: Layout | None = None, **settings: Any
) -> Progress:
    """Trains on human ratings, and keeps the model with the best Kendall tau on the dev set.

    Args:
        data: Ratings in BLEURT's JSON Lines.
        init: A BERT, RoBERTa, XLM-R or RemBERT encoder, a run of `pretrain`, or a BLEURT.
        dev: Ratings to choose the model on. By default `dev_share` of the data.
        **settings: The fields of `FineTuning`.
    """
    return _fit(fine_tuning_job(data, init, dev, FineTuning(**settings)), workdir, layout)


def fine_tuning_job(data: Paths, init: Path, dev: Paths | None, options: FineTuning) -> MetricJob:
    ratings = rescaled(read_ratings(data, options.field), options.recipe)
    ratings = list(itertools.compress(ratings, chosen(ratings, options, training=True)))
    if dev is None:
        train, held = _divided(ratings, held_out(ratings, options.dev_share)) if ratings else ([], [])
    else:
        held = rescaled(read_ratings(dev, options.field), options.recipe)
        own, taken = np.split(inputs_of(ratings + held), [len(ratings)])
        train, _ = _divided(ratings, np.isin(own, taken))
        if len(train) < len(ratings):
            logger.warning(
                f"{len(ratings) - len(train):,} ratings share a reference or a source with --dev, and are left out."
            )
    if not train:
        raise MbrError("no ratings are left to train on.")
    if options.recipe == "v0.2":
        train += added(train, options.added_share, options.seed)
    # Rounded, since the last bits of a mean differ between machines.
    labels = {"ratings": digest(json.dumps([round(rating.score, 5) for rating in train + held]))}
    return MetricJob(options, _start(init, 1, options), train, held, Regression(train, held), labels)


def distill(
    data: Paths, workdir: Path, *, teacher: Path, init: Path, layout: Layout | None = None, **settings: Any
) -> Progress:
    """Trains a student on a BLEURT's scores, and keeps the one that agrees best with it on held-out pairs.

    Args:
        data: Any of ratings, synthetic pairs and pool files. Only their text is read.
        teacher: A BLEURT checkpoint.
        init: The student's encoder, as in `finetune`. With `layers`, the teacher itself can serve.
        **settings: The fields of `Distillation`.
    """
    options = Distillation(**settings)
    pairs = [pair._replace(score=0) for pair in read_unlabelled(data, options.pairs_per_pool, options.seed)]
    is_dev, start = held_out(pairs, options.dev_share), _start(init, 1, options)
    with located(f"teacher {teacher}"):
        scorer = Teacher(load_bleurt(find_folder(teacher), resolve_precision(options.precision)))
    train, dev = _divided(pairs, is_dev)
    job = MetricJob(options, start, train, dev, Regression(train, dev), {"teacher": scorer.identity})
    folder = Workdir(workdir, job.identity).path
    logger.info(f"The teacher scores {len(pairs):,} pairs")
    job.objective = Regression(*_divided(scorer.labelled(pairs, folder / "teacher"), is_dev))
    del scorer
    return _fit(job, workdir, layout)


def _start(init: Path, outputs: int, options: MetricTraining) -> BleurtCheckpoint:
    with located(f"model {init}"):
        folder = find_folder(init)
        return load_start(folder, outputs, layers=options.layers, max_length=options.max_pair_length, seed=options.seed)


def _divided(ratings: Sequence[Rating], is_dev: np.ndarray) -> tuple[list[Rating], list[Rating]]:
    return list(itertools.compress(ratings, ~is_dev)), list(itertools.compress(ratings, is_dev))


def _fit(job: MetricJob, workdir: Path, layout: Layout | None) -> Progress:
    layout, packing = layout or Layout(tuple(jax.devices())), job.packing
    logger.info(
        f"{len(job.examples):,} pairs and {len(job.dev):,} for dev; {job.options.steps:,} steps of {packing.rows:,} "
        f"rows of {packing.length} tokens, {len(layout)} × {layout.devices[0].device_kind} in {job.precision}"
    )
    if job.examples.truncated:
        limit = job.identity["max_pair_length"]
        logger.warning(f"{job.examples.truncated:,} pairs are longer than {limit} tokens, and are cut to that.")
    if not job.dev:
        logger.warning("There is no dev set, so the latest model is kept.")
    elif len(job.dev) < FEW_DEV_PAIRS:
        logger.warning(f"With {len(job.dev)} dev pairs, the choice of the model is mostly chance.")
    return fit(job, job.options, workdir, layout)
