"""What a metric learns: one score, or the signals of pre-training (Sellam et al., 2020, section 4)."""

import abc
from collections.abc import Mapping, Sequence

import numpy as np
import optax
from jaxtyping import Array, Float

from mbr_jax.analysis.agreement import kendall, pearson
from mbr_jax.ratings import Rating, best_of_references
from mbr_jax.synthetic import CLASSIFIED, SIGNALS

_ENDS = np.cumsum(list(SIGNALS.values())).tolist()
COLUMNS = {name: slice(end - size, end) for (name, size), end in zip(SIGNALS.items(), _ENDS, strict=True)}


class Objective(abc.ABC):
    """The network learns z-scores whatever the scale of the targets; `mean` and `spread` lead back to that."""

    def __init__(self, targets: Float[np.ndarray, "N K"]):
        self.targets = targets.astype(np.float32)
        self.mean = targets.mean(axis=0, dtype=np.float64).astype(np.float32)
        spread = targets.std(axis=0, dtype=np.float64)
        self.spread = np.where(spread > 1e-6, spread, 1).astype(np.float32)

    @abc.abstractmethod
    def losses(self, outputs: Float[Array, "... K"], targets: Float[Array, "... K"]) -> Float[Array, "..."]: ...

    @abc.abstractmethod
    def evaluate(self, outputs: Float[np.ndarray, "P K"]) -> dict[str, float]:
        """From the outputs for the dev pairs."""

    @abc.abstractmethod
    def merit(self, scores: dict[str, float]) -> float: ...


class Regression(Objective):
    def __init__(self, train: Sequence[Rating], dev: Sequence[Rating]):
        super().__init__(np.array([[rating.score] for rating in train for _ in rating.references]))
        self._dev = dev

    def losses(self, outputs: Float[Array, "... 1"], targets: Float[Array, "... 1"]) -> Float[Array, "..."]:
        return (((outputs - targets) / self.spread) ** 2)[..., 0]

    def evaluate(self, outputs: Float[np.ndarray, "P 1"]) -> dict[str, float]:
        scores, ratings = best_of_references(self._dev, outputs[:, 0]), np.array([each.score for each in self._dev])
        agreement = {name: measure(scores, ratings) for name, measure in (("kendall", kendall), ("pearson", pearson))}
        loss = float(np.mean(((scores - ratings) / self.spread) ** 2))
        # Equal scores agree with nothing. Should they be NaN themselves, the loss says so.
        return {name: float(np.nan_to_num(value)) for name, value in agreement.items()} | {"loss": loss}

    def merit(self, scores: dict[str, float]) -> float:
        return scores["kendall"]


class Signals(Objective):
    """Each signal has its own columns of one linear head. Those of a signal that is switched off get no gradient."""

    def __init__(self, targets: Float[np.ndarray, "N K"], dev: Float[np.ndarray, "P K"], tasks: Mapping[str, float]):
        super().__init__(targets)
        self._dev, self._tasks = dev, tasks
        for name in CLASSIFIED:
            self.mean[COLUMNS[name]], self.spread[COLUMNS[name]] = 0, 1

    def losses(self, outputs: Float[Array, "... K"], targets: Float[Array, "... K"]) -> Float[Array, "..."]:
        return sum(weight * self._task(name, outputs, targets) for name, weight in self._tasks.items())  # type: ignore

    def evaluate(self, outputs: Float[np.ndarray, "P K"]) -> dict[str, float]:
        losses = {name: float(self._task(name, outputs, self._dev).mean()) for name in self._tasks}
        return {"loss": sum(weight * losses[name] for name, weight in self._tasks.items()), **losses}

    def merit(self, scores: dict[str, float]) -> float:
        return -scores["loss"]

    def _task(self, name: str, outputs: Array | np.ndarray, targets: Array | np.ndarray) -> Array | np.ndarray:
        outputs, targets = outputs[..., COLUMNS[name]], targets[..., COLUMNS[name]]
        if name in CLASSIFIED:
            return optax.softmax_cross_entropy(outputs, targets)
        return (((outputs - targets) / self.spread[COLUMNS[name]]) ** 2).mean(axis=-1)
