"""Training a BLEURT, as a job for the loop. What it learns is an `Objective`."""

import dataclasses
import functools
import json
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.checkpoints.bleurt_export import save_bleurt
from mbr_jax.devices import Layout, pad_to, resolve_precision, round_up
from mbr_jax.matrix.pairs import score_pairs
from mbr_jax.metric_recipes import MetricTraining
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Skeleton, parameters_of
from mbr_jax.nn.regressor import Regressor
from mbr_jax.ratings import Rating, pairs_of
from mbr_jax.training.loop import Weights
from mbr_jax.training.objectives import Objective
from mbr_jax.training.pair_rows import Examples, Packing, PairRows
from mbr_jax.training.update import Sums
from mbr_jax.training.workdir import digest
from mbr_jax.utilities.bleurt import Bleurt
from mbr_jax.utilities.neural import Pairs

TOKENS = "encoder.embedding.tokens.embedding"


class MetricJob:
    """Only the embeddings of tokens in the data are trained: the others get no gradient, and may be most weights."""

    def __init__(
        self,
        options: MetricTraining,
        start: BleurtCheckpoint,
        train: Sequence[Rating],
        dev: Sequence[Rating],
        objective: Objective,
        labels: dict[str, Any],
    ):
        """`labels` stands for the objective's targets in the run's identity."""
        self.objective, self._start, self.dev = objective, start, list(pairs_of(dev))
        self._weights = jax.device_get(parameters_of(start.network))
        self._head = f"head.{len(start.network.head_sizes) - 1}"
        examples = Examples.of(Bleurt(start, "the model"), pairs_of(train))
        occurs = np.zeros(len(self._weights[TOKENS]), bool)
        occurs[examples.table.tokens] = True
        self._trained, numbers = np.flatnonzero(occurs), np.cumsum(occurs, dtype=np.int32) - 1
        self.examples = examples.with_tokens(numbers[examples.table.tokens])
        self.packing = Packing(self.examples, options.batch_size)
        self.options = options.resolved(self.packing.steps_per_epoch)
        self.example = self.packing.batch([], objective.targets)

        self.precision = resolve_precision(options.precision)
        config = dataclasses.replace(start.network.encoder.config, dtype=self.precision)
        smaller = dataclasses.replace(config, vocab_size=round_up(len(self._trained), smallest=64, steps=4))
        self._whole, self.skeleton = (
            Skeleton(functools.partial(Regressor, each, head_sizes=start.network.head_sizes))
            for each in (config, smaller)
        )
        self.identity = self.options.identity | {
            "init": digest(self._weights),
            "max_pair_length": start.settings.max_length,
            "data": f"{len(self.examples)} pairs ({digest(vars(examples.table))})",
            "dev": f"{len(self.dev)} pairs ({digest(json.dumps(self.dev))})",
            **labels,
        }

    def initial(self) -> Weights:
        table = pad_to(self._weights[TOKENS][self._trained], len(self.skeleton.shapes[TOKENS]))
        weights, mean, spread = self._weights | {TOKENS: table}, self.objective.mean, self.objective.spread
        return weights if self._start.is_head_new else self._rescaled(weights, 1 / spread, -mean / spread)

    def batches(self, start: int) -> Generator[PairRows, None, None]:
        return self.packing.batches(self.objective.targets, self.options.seed, start)

    def loss(self, network: Regressor, batch: PairRows, mode: Mode) -> Sums:
        outputs = network.packed(batch.rows, batch.segments, self.packing.slots, mode)
        losses = self.objective.losses(outputs * self.objective.spread + self.objective.mean, batch.targets)
        return {
            "loss": jnp.where(batch.filled, losses, 0).sum(),
            "tokens": (batch.rows.sentences > 0).sum(),
            **dict.fromkeys(("terms", "examples"), batch.filled.sum()),
        }

    def evaluate(self, weights: Weights) -> dict[str, float]:
        if not self.dev:
            return {}
        checkpoint = dataclasses.replace(self._start, network=self._whole.rounded(self._completed(weights)))
        return self.objective.evaluate(outputs_of(Bleurt(checkpoint, "the model"), self.dev))

    def merit(self, scores: dict[str, float]) -> float:
        return self.objective.merit(scores)

    def export(self, weights: Weights, folder: Path, notes: dict[str, Any]) -> None:
        save_bleurt(folder, self._start, self._completed(weights), notes)

    def _completed(self, weights: Weights) -> Weights:
        """With the whole vocabulary, and on the scale of the targets."""
        table = self._weights[TOKENS].copy()
        table[self._trained] = weights[TOKENS][: len(self._trained)]
        return self._rescaled({**weights, TOKENS: table}, self.objective.spread, self.objective.mean)

    def _rescaled(self, weights: Weights, factor: Float[np.ndarray, " K"], shift: Float[np.ndarray, " K"]) -> Weights:
        kernel, bias = f"{self._head}.kernel", f"{self._head}.bias"
        return {**weights, kernel: weights[kernel] * factor, bias: weights[bias] * factor + shift}


def outputs_of(
    utility: Bleurt, pairs: Sequence[tuple[str, str]], advance: Callable[[int], object] = int
) -> Float[np.ndarray, "P K"]:
    """For pairs of a candidate and a reference, on this host's devices."""
    texts, first = utility.prepare([text for pair in pairs for text in pair]), 2 * np.arange(len(pairs))
    outputs, _ = score_pairs(utility, texts, Pairs(first, first + 1, first), Layout.local(), None, advance)
    return outputs.reshape(len(pairs), -1)
