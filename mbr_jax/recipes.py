"""The settings of data preparation and training, with their defaults. Imports no JAX."""

import dataclasses
from typing import Any, ClassVar

from mbr_jax.errors import MbrError
from mbr_jax.options import PRECISIONS, check_choice, check_range, check_switch, refuse_none

SCHEDULES = ("inverse-sqrt", "linear", "constant")
CRITERIA = ("bleu", "loss")
MAX_ROW_LENGTH = 4096


def free(default: Any) -> Any:
    """A setting that may change when a run resumes."""
    return dataclasses.field(default=default, metadata={"free": True})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preparation:
    """How bitext becomes a corpus. The filters are those of Freitag et al. (2022), on subword tokens."""

    vocab_size: int = 32_000
    max_tokens: int = 250
    max_ratio: float = 1.5
    columns: tuple[int, int] | None = None
    """The two fields of a TSV line to use, from 1. By default a line must have exactly two."""

    def __post_init__(self) -> None:
        refuse_none(self)
        check_range("vocab_size", self.vocab_size, 270, 1_000_000)
        check_range("max_tokens", self.max_tokens, 1, MAX_ROW_LENGTH - 1)
        check_range("max_ratio", self.max_ratio, 1, whole=False)
        if self.columns is not None:
            if not isinstance(self.columns, list | tuple) or len(self.columns) != 2 or len(set(self.columns)) != 2:
                raise MbrError(f"columns must be two different numbers, not {self.columns!r}.")
            for column in self.columns:
                check_range("a column", column, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape of a translation model. The defaults are transformer-base."""

    vocab_size: int | None = None
    """By default that of the data. Any other is refused."""
    width: int = 512
    hidden_size: int = 2048
    num_heads: int = 8
    num_layers: int = 6
    num_decoder_layers: int = 6
    tie_embeddings: bool = False
    """One table for sources, targets and the output layer, instead of three."""

    def __post_init__(self) -> None:
        refuse_none(self)
        for name in ("vocab_size", "width", "hidden_size", "num_heads", "num_layers", "num_decoder_layers"):
            check_range(name, getattr(self, name), 1)
        check_switch("tie_embeddings", self.tie_embeddings)
        if self.width % 2 or self.width % self.num_heads:
            raise MbrError(f"the width, {self.width}, must be even and a multiple of the {self.num_heads} heads.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimization:
    """The settings of the training loop, whatever it trains. The optimiser is AdamW."""

    adam: ClassVar[tuple[float, float]] = 0.98, 1e-9
    """The decay of the second moment, and epsilon."""

    steps: int = free(300_000)
    learning_rate: float = 7e-4
    """At its peak, after the warm-up."""
    warmup_steps: int = 4000
    schedule: str = "inverse-sqrt"
    """How the rate falls after the warm-up. `linear` ends at 0."""
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    dropout: float = 0.1
    seed: int = 0

    precision: str | None = free(None)
    """Of activations and matrix products. Weights and the optimiser are float32."""
    pass_tokens: int | None = free(None)
    """Token positions that a device takes at once. A larger batch is accumulated over several passes."""
    remat: bool = free(False)
    shard_parameters: bool = free(False)
    """Splits weights and the optimiser's state over all devices, instead of copying them to each."""
    log_every: int = free(100)
    checkpoint_every: int = free(2000)

    def __post_init__(self) -> None:
        refuse_none(self)
        for name in ("steps", "pass_tokens", "log_every", "checkpoint_every"):
            check_range(name, getattr(self, name), 1, 2**31 - 1)
        for name in ("learning_rate", "weight_decay", "clip_norm"):
            check_range(name, getattr(self, name), 0, 1e38, whole=False)
        check_range("warmup_steps", self.warmup_steps, 0, 2**31 - 1)
        check_range("dropout", self.dropout, 0, 0.99, whole=False)
        check_range("seed", self.seed, 0, 2**31 - 1)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_switch("remat", self.remat)
        check_switch("shard_parameters", self.shard_parameters)
        if self.precision is not None:
            check_choice("precision", self.precision, PRECISIONS)

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that make a run what it is."""
        names = [field.name for field in dataclasses.fields(self) if not field.metadata]
        return {name: getattr(self, name) for name in names + ["steps"] * (self.schedule == "linear")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(Optimization):
    """The settings of a translation model's training."""

    batch_tokens: int = 43_000
    """Token positions on each side of a step's batch, over all devices. It is rounded up to whole rows."""
    row_length: int | None = None
    """Pairs are packed into rows of this length. By default it fits the longest."""
    label_smoothing: float = 0.0
    pick_by: str = "bleu"
    """The dev score that chooses the model to keep."""
    dev_beam_size: int = 4
    dev_tokenize: str | None = None
    """A tokenizer of sacrebleu for dev BLEU. By default the target language's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("batch_tokens", self.batch_tokens, 1, 2**26)
        check_range("row_length", self.row_length, 2, MAX_ROW_LENGTH)
        check_range("label_smoothing", self.label_smoothing, 0, 1, whole=False)
        check_range("dev_beam_size", self.dev_beam_size, 1, 64)
        check_choice("pick_by", self.pick_by, CRITERIA)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """Contrastive data selection."""

    keep: float = 0.8
    """The share of the pairs to keep."""
    epochs: float = 6.0
    """Passes of fine-tuning over the trusted corpus."""
    learning_rate: float = 3e-4
    batch_tokens: int = 4096

    def __post_init__(self) -> None:
        refuse_none(self)
        check_range("keep", self.keep, 0.0001, 1, whole=False)
        check_range("epochs", self.epochs, 0.0001, 1000, whole=False)
        check_range("learning_rate", self.learning_rate, 1e-9, 1, whole=False)
        check_range("batch_tokens", self.batch_tokens, 1, 2**26)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosts:
    """The processes of a job. By default there is one, and nothing looks for others."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None
    distributed: bool = False
    """Lets JAX find the other processes, on Cloud TPU, Slurm or Open MPI."""

    def __post_init__(self) -> None:
        check_switch("distributed", self.distributed)
        check_range("num_processes", self.num_processes, 1)
        check_range("process_id", self.process_id, 0, (self.num_processes or 2**31) - 1)
        if not self.distributed and 0 < (self.coordinator, self.num_processes, self.process_id).count(None) < 3:
            raise MbrError("give all of --coordinator, --num-processes and --process-id, or else --distributed.")
