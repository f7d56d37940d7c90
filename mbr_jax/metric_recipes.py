"""The settings of training and evaluating a metric, with their defaults. Imports no JAX."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from mbr_jax.errors import MbrError
from mbr_jax.options import check_choice, check_range, refuse_none
from mbr_jax.recipes import MAX_ROW_LENGTH, Optimization, free
from mbr_jax.synthetic import SIGNALS

RECIPES = ("v0.1", "v0.2", "plain")
SPLITS = ("system", "input")
REVIEWS_PER_EPOCH = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subset:
    """Which ratings training takes. With the same split, evaluation takes the others."""

    field: str = "score"
    """The key of the rating, such as an aspect of WebNLG."""
    skew: float = 0.0
    """Quality drift: training keeps mostly bad translations, and evaluation mostly good ones."""
    split_by: str | None = None
    split: int | None = None
    """Training takes this many systems or inputs, and evaluation the rest."""
    split_seed: int = 0

    def __post_init__(self) -> None:
        refuse_none(self)
        if not isinstance(self.field, str):
            raise MbrError(f"field must be the name of a key, not {self.field!r}.")
        check_range("skew", self.skew, 0, 10, whole=False)
        check_range("split", self.split, 1)
        check_range("split_seed", self.split_seed, 0, 2**31 - 1)
        if (self.split_by is None) != (self.split is None):
            raise MbrError("--split-by and --split go together, as in --split-by system --split 5.")
        if self.split_by is not None:
            check_choice("split_by", self.split_by, SPLITS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Subset):
    resamples: int = 1000
    """Of the bootstrap. 0 gives no intervals."""
    seed: int = 0
    darr_threshold: float | None = None
    """The least difference in rating that DARR counts. By default 25 points of `raw_score`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("resamples", self.resamples, 0, 100_000)
        check_range("seed", self.seed, 0, 2**31 - 1)
        check_range("darr_threshold", self.darr_threshold, 1e-9, 1e38, whole=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetricTraining(Optimization):
    """What all the stages of a metric's training share."""

    adam: ClassVar[tuple[float, float]] = 0.999, 1e-6

    default_epochs: ClassVar[float] = 3

    epochs: float | None = free(None)
    steps: int | None = free(None)  # type: ignore[assignment]
    """Instead of `epochs`."""
    batch_size: int = 32
    """Pairs in a step on average, over all devices. Pairs are packed into rows, and a step takes whole rows."""
    learning_rate: float = 3e-5
    warmup_steps: int | None = None  # type: ignore[assignment]
    """By default a tenth of the steps."""
    schedule: str = "linear"
    weight_decay: float = 0.01
    checkpoint_every: int | None = free(None)  # type: ignore[assignment]
    """By default four times an epoch, but from 50 to 2,000 steps apart."""
    layers: int | None = None
    """Keeps only the encoder's first layers."""
    max_pair_length: int | None = None
    """By default the limit of the model to start from."""
    dev_share: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("epochs", self.epochs, 1e-6, 10_000, whole=False)
        if self.epochs is not None and self.steps is not None:
            raise MbrError("give epochs or steps, not both; one from a gin file is undone as --gin.GROUP.steps=None.")
        check_range("batch_size", self.batch_size, 1, 2**20)
        check_range("layers", self.layers, 1)
        check_range("max_pair_length", self.max_pair_length, 6, MAX_ROW_LENGTH)
        check_range("dev_share", self.dev_share, 0, 0.9, whole=False)

    def resolved(self, steps_per_epoch: float) -> Self:
        steps = self.steps or math.ceil((self.epochs or self.default_epochs) * steps_per_epoch)
        every = self.checkpoint_every or min(max(math.ceil(steps_per_epoch / REVIEWS_PER_EPOCH), 50), 2000)
        warmup = steps // 10 if self.warmup_steps is None else self.warmup_steps
        return dataclasses.replace(self, epochs=None, steps=steps, warmup_steps=warmup, checkpoint_every=every)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(MetricTraining):
    default_epochs: ClassVar[float] = 1

    dev_share: float = 0.02
    task_weights: Mapping[str, float] | None = None
    """The weight of each signal that does not have 1."""
    without: Sequence[str] = ()
    """Signals to switch off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.task_weights, Mapping | None) or not isinstance(self.without, list | tuple):
            raise MbrError("task_weights is a dictionary, such as {'bleu': 0.5}, and without is a list of signals.")
        for name in (*self.without, *(self.task_weights or ())):
            check_choice("signal", name, SIGNALS)
        for name, weight in self.tasks.items():
            check_range(f"the weight of {name}", weight, 0, 1e6, whole=False)
        if not self.tasks:
            raise MbrError("all signals are switched off; keep one.")

    @property
    def tasks(self) -> dict[str, float]:
        """The signals in use, with their weights."""
        weights = dict.fromkeys(SIGNALS, 1.0) | dict(self.task_weights or {})
        return {name: weight for name, weight in weights.items() if weight != 0 and name not in self.without}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuning(MetricTraining, Subset):
    recipe: str = "v0.1"
    """`v0.1` learns z-scores; `v0.2` a scale of 0 to 1, with added pairs; `plain` the ratings as they are."""
    added_share: float = 0.3
    """The pairs that v0.2 adds for each rated one."""

    def __post_init__(self) -> None:
        MetricTraining.__post_init__(self)
        Subset.__post_init__(self)
        check_choice("recipe", self.recipe, RECIPES)
        check_range("added_share", self.added_share, 0, 10, whole=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distillation(MetricTraining):
    learning_rate: float = 1e-4
    dev_share: float = 0.05
    pairs_per_pool: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("pairs_per_pool", self.pairs_per_pool, 1, 2**20)
