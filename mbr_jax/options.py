"""The settings of a run and their defaults, shared by flags, gin and Python. Imports no JAX."""

import dataclasses
import math
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from mbr_jax.errors import MbrError

QUALITY_ESTIMATORS = ("comet-qe", "cometkiwi", "metricx-qe")
SOURCE_READERS = ("comet", "metricx", *QUALITY_ESTIMATORS)
UTILITIES = ("chrf", "chrf++", "sbleu", "ter", "yisi", "bertscore", "bleurt", *SOURCE_READERS)
DEFAULT_UTILITY = "chrf"
DEFAULT_BLEURT = "lucadiliello/BLEURT-20"
MULTILINGUAL_BERT = "google-bert/bert-base-multilingual-cased"
CHECKPOINTS = {
    "bleurt": DEFAULT_BLEURT,
    "comet": "Unbabel/wmt22-comet-da",
    "comet-qe": "Unbabel/wmt20-comet-qe-da",
    "cometkiwi": "Unbabel/wmt22-cometkiwi-da",
    "metricx": "google/metricx-24-hybrid-large-v2p6",
}
ALGORITHMS = ("exact", "rerank")
PRECISIONS = ("float32", "bfloat16")
DEFAULT_NUM_SAMPLES = 64
MAX_POOL_SIZE = 32_768
MAX_SAMPLE_LENGTH = 8192
LANGS = re.compile(r"(\w+)-(\w+)")

# Each method of generation, with the settings that belong to it alone and their defaults.
METHODS: dict[str, dict[str, float]] = {
    "epsilon": {"epsilon": 0.02},
    "ancestral": {},
    "top-k": {"top_k": 10},
    "top-p": {"top_p": 0.9},
    "beam": {"beam_size": 4, "alpha": 0.5},
}


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise MbrError(f"unknown {name} {value!r}; choose from {', '.join(choices)}.")


def check_range(name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = True) -> None:
    """Accepts None, which stands for a default."""
    if value is None:
        return
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise MbrError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, not {value!r}.")


def check_switch(name: str, value: object) -> None:
    """A string such as 'false' would count as true."""
    if value not in (True, False, None):
        raise MbrError(f"{name} must be True or False, not {value!r}.")


def check_format(name: str, found: object, known: int) -> None:
    if found != known:
        raise MbrError(f"its {name} is {found!r}, but this release reads {known}; upgrade mbr-jax.")


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """How the settings of a run that resumes differ from those that it began with. Empty if they do not."""
    changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return "; ".join(f"{name} was {old.get(name)}, and is now {new.get(name)}" for name in changed)


def refuse_none(options: Any) -> None:
    for field in dataclasses.fields(options):
        if getattr(options, field.name) is None and field.default is not None:
            raise MbrError(f"{field.name} cannot be None; leave it out to get {field.default!r}.")


def split_langs(langs: str) -> tuple[str, str]:
    """'en-de' as ('en', 'de')."""
    match = LANGS.fullmatch(str(langs))
    if not match:
        raise MbrError(f"--langs takes a source and a target code, such as en-de, not {langs!r}.")
    return match[1].lower(), match[2].lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generation:
    """How candidates are drawn. A setting left at None takes its method's default."""

    num_samples: int | None = None
    sampling: str | None = None
    """One of `METHODS`. By default the one whose setting is given, or else epsilon sampling."""
    epsilon: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    temperature: float = 1.0
    beam_size: int | None = None
    alpha: float | None = None
    max_length: int | None = None
    """Tokens a draw may have. By default 256, or twice the source's tokens if that is more."""
    seed: int = 0
    batch_size: int | None = None
    """Prefixes in one step of the decoder. It trades memory for speed."""

    def __post_init__(self) -> None:
        refuse_none(self)
        if self.sampling is not None:
            check_choice("sampling method", self.sampling, METHODS)
        for name, owner in self._given().items():
            if owner != self.method:
                raise MbrError(f"{name} belongs to --sampling {owner}, not to {self.method}; drop one.")
        check_range("num_samples", self.num_samples, 1, MAX_POOL_SIZE)
        check_range("epsilon", self.epsilon, 0, 1, whole=False)
        check_range("top_k", self.top_k, 1)
        check_range("top_p", self.top_p, 0, 1, whole=False)
        check_range("temperature", self.temperature, 0.001, 1000, whole=False)
        check_range("beam_size", self.beam_size, self.count, 1024)
        check_range("alpha", self.alpha, 0, 10, whole=False)
        check_range("max_length", self.max_length, 1, MAX_SAMPLE_LENGTH)
        check_range("seed", self.seed, 0, 2**32 - 1)
        check_range("batch_size", self.batch_size, 1, 65_536)
        if self.method == "beam":
            check_range("num_samples of beam search", self.num_samples, 1, 1024)
            if self.temperature != 1:
                raise MbrError("beam search takes no temperature; drop it or choose a sampling method.")

    def _given(self) -> dict[str, str]:
        """The method-specific settings that were given, each with its method."""
        return {name: m for m, names in METHODS.items() for name in names if getattr(self, name) is not None}

    @property
    def method(self) -> str:
        return self.sampling or next(iter(self._given().values()), "epsilon")

    @property
    def count(self) -> int:
        """Candidates per source."""
        return self.num_samples or (1 if self.method == "beam" else DEFAULT_NUM_SAMPLES)

    @property
    def settings(self) -> dict[str, float]:
        """The method's own settings, defaults filled in."""
        settings = METHODS[self.method] | {name: getattr(self, name) for name in self._given()}
        if self.method == "beam":
            settings["beam_size"] = max(settings["beam_size"], self.count)
        return settings

    def length_limit(self, source_length: int) -> int:
        return self.max_length or max(256, 2 * source_length)

    @property
    def signature(self) -> str:
        fields = {"sampling": self.method, **self.settings, "temperature": self.temperature}
        fields |= {"n": self.count, "max_length": self.max_length or "auto", "sample_seed": self.seed}
        return signature_of(fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """How a candidate is chosen."""

    algorithm: str = "exact"
    nbest: int = 1
    exclude_self: bool = False
    """Leaves out each draw's pair with itself, as comet-mbr does. Its other copies still count."""
    seed: int = 0
    tile_size: int | None = None
    """Tokens per device in one call of a neural utility; texts a side for the n-gram utilities."""
    return_matrix: bool = False
    qe_filter: Any = None
    """A utility that needs no reference, or its name. Only the draws that it scores best take part in MBR."""
    qe_keep: int | None = None
    """How many draws that is. By default half of them."""

    def __post_init__(self) -> None:
        refuse_none(self)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_range("nbest", self.nbest, 1)
        check_switch("exclude_self", self.exclude_self)
        check_range("seed", self.seed, 0, 2**32 - 1)
        check_range("tile_size", self.tile_size, 1)
        check_range("qe_keep", self.qe_keep, 1)
        if self.qe_keep is not None and self.qe_filter is None:
            raise MbrError("--qe-keep needs a --qe-filter, such as cometkiwi.")
        if self.exclude_self and self.algorithm == "rerank":
            raise MbrError("reranking scores no pair for --exclude-self to leave out; drop one.")

    @property
    def signature(self) -> str:
        own_pair = "excluded" if self.exclude_self else "included"
        fields = {"algorithm": self.algorithm, "self": own_pair, "seed": self.seed}
        if self.qe_filter is not None:
            name = getattr(self.qe_filter, "signature", self.qe_filter)
            fields |= {"qe_filter": f"({name})", "qe_keep": self.qe_keep or "half"}
        return signature_of(fields)


def signature_of(fields: dict[str, Any]) -> str:
    """Settings in the form of a sacrebleu signature."""
    return "|".join(f"{name}:{value}" for name, value in fields.items())
