"""The training loop. What it trains is a `Job`."""

import collections
import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from mbr_jax.devices import Layout
from mbr_jax.errors import MbrError
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Skeleton
from mbr_jax.progress import logger, progress_bar
from mbr_jax.recipes import Optimization
from mbr_jax.training.logs import Log, open_log
from mbr_jax.training.optimizer import State, learning_rate
from mbr_jax.training.update import Batch, Sums, Updater
from mbr_jax.training.workdir import Workdir

Weights = Mapping[str, np.ndarray]


class Job(Protocol):
    skeleton: Skeleton
    identity: dict[str, Any]
    """All that the result depends on, as JSON."""
    example: Batch
    """Anything of a batch's shapes and types."""

    def initial(self) -> Weights: ...

    def batches(self, start: int) -> Generator[Batch, None, None]:
        """Without end, after the first `start` examples; the same on every host."""

    def loss(self, network: Any, batch: Batch, mode: Mode) -> Sums: ...

    def evaluate(self, weights: Weights) -> dict[str, float]:
        """Dev scores, if there is a dev set. All hosts call it together."""

    def merit(self, scores: dict[str, float]) -> float:
        """Higher is better."""

    def export(self, weights: Weights, folder: Path, notes: dict[str, Any]) -> None:
        """Replaces the model in `folder`, at once or not at all."""


@dataclasses.dataclass
class Progress:
    step: int = 0
    examples: int = 0
    best_step: int = 0
    best_scores: dict[str, float] = dataclasses.field(default_factory=dict)
    """Of the exported model, on the dev set. Without one, that is the latest model."""


def fit(job: Job, options: Optimization, folder: str | os.PathLike[str], layout: Layout) -> Progress:
    """Trains until `options.steps`, from the folder's last checkpoint if it has one."""
    workdir = Workdir(folder, job.identity)
    update = Updater(job.skeleton, job.loss, options, job.example, layout)
    with workdir.open([vars(options), update.passes]):
        state, saved = workdir.restore(update.shapes) or (update.begin(job.initial()), {})
        progress = Progress(**saved)
        if progress.step:
            logger.info(f"{'Resuming from' if progress.step < options.steps else 'Already at'} step {progress.step:,}")
        with (
            open_log(workdir.path, progress.step) as log,
            contextlib.closing(job.batches(progress.examples)) as batches,
            progress_bar(options.steps, "steps", at_once=True, done=progress.step) as bar,
        ):
            while progress.step < options.steps:
                saved_step = progress.step
                for stop in _stops(saved_step, options):
                    try:
                        state, figures = _advance(update, state, batches, progress, stop, bar.update)
                    except FloatingPointError as error:
                        raise _diverged(str(error), saved_step) from None
                    log(stop, "train", figures | {"learning_rate": float(learning_rate(stop - 1, options))})
                    bar.set_postfix_str(f"loss {figures['loss']:.3f}, {figures['tokens_per_second']:,.0f} tokens/s")
                # The model goes first: after a kill between the two, the same steps export the same model again.
                _review(job, update.gathered(state), progress, workdir.model, log, saved_step)
                workdir.save(state, dataclasses.asdict(progress))
    return progress


def _stops(start: int, options: Optimization) -> list[int]:
    """The steps to log at, up to the next checkpoint. The first steps of all show early how the run is going."""
    end = min((start // options.checkpoint_every + 1) * options.checkpoint_every, options.steps)
    regular = range((start // options.log_every + 1) * options.log_every, end, options.log_every)
    return sorted({*regular, end, *(step for step in (1, 10) if start < step < end)})


def _advance(
    update: Updater, state: State, batches: Iterator[Batch], progress: Progress, stop: int, tick: Any
) -> tuple[State, dict[str, float]]:
    """Runs up to step `stop`. A call's figures are read while the next one keeps the devices busy."""
    update.compiled  # noqa: B018 (so that compiling is not timed)
    steps, start = stop - progress.step, time.perf_counter()
    totals: collections.Counter[str] = collections.Counter()

    def read(sums: Sums) -> None:
        series = {name: values.tolist() for name, values in jax.device_get(sums).items()}
        for index in range(min(update.steps_per_call, stop - progress.step)):
            figures = {name: values[index] for name, values in series.items()}
            progress.step += 1
            progress.examples += figures["examples"]
            _check_finite(figures, progress.step)
            totals.update(figures)
            tick()

    running: list[Sums] = []
    for step in range(progress.step, stop, update.steps_per_call):
        state, sums = update(state, list(itertools.islice(batches, min(update.steps_per_call, stop - step))), step)
        running.append(sums)
        if running[1:]:
            read(running.pop(0))
    read(running.pop())
    seconds = time.perf_counter() - start
    return state, {
        "loss": totals["loss"] / totals["terms"],
        "gradient_norm": totals["gradient_norm"] / steps,
        **{f"{name}_per_second": totals[name] / seconds for name in ("tokens", "examples")},
        "examples": progress.examples,
    }


def _review(job: Job, weights: Weights, progress: Progress, folder: Path, log: Log, saved_step: int) -> None:
    """Scores the weights, and exports them if they are the best so far."""
    try:
        _check_finite({"largest weight": np.max([np.abs(weight).max() for weight in weights.values()])}, progress.step)
        scores = job.evaluate(weights)
        _check_finite({f"dev {name}": value for name, value in scores.items()}, progress.step)
    except FloatingPointError as error:
        raise _diverged(str(error), saved_step) from None
    is_best = not progress.best_scores or job.merit(scores) >= job.merit(progress.best_scores)
    if scores:
        log(progress.step, "dev", scores)
        shown = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        logger.info(f"Step {progress.step:,}: dev {shown}{' (best)' * is_best}")
    if is_best:
        progress.best_step, progress.best_scores = progress.step, scores
        if jax.process_index() == 0:
            job.export(weights, folder, {"step": progress.step, "dev": scores})


def _check_finite(figures: dict[str, float], step: int) -> None:
    for name in sorted(figures, key=lambda name: "loss" not in name):
        if not math.isfinite(figures[name]):
            value = "NaN" if math.isnan(figures[name]) else "infinite"
            raise FloatingPointError(f"the {name.replace('_', ' ')} is {value} at step {step:,}")


def _diverged(cause: str, saved_step: int) -> MbrError:
    advice = "lower the learning rate or lengthen the warm-up"
    if not saved_step:
        return MbrError(f"{cause}, before any checkpoint; {advice}.")
    return MbrError(
        f"{cause}. The checkpoint of step {saved_step:,} and the best model are kept; {advice}, "
        "in a new work folder with --init set to this one."
    )
