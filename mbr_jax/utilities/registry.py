"""From a name, a function or a list of them, and options, to a utility."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from mbr_jax.errors import MbrError
from mbr_jax.options import (
    DEFAULT_UTILITY,
    PRECISIONS,
    SOURCE_READERS,
    UTILITIES,
    check_choice,
    check_range,
    check_switch,
    split_langs,
)
from mbr_jax.utilities.base import Utility
from mbr_jax.utilities.ensemble import Ensemble
from mbr_jax.utilities.loaders import LOADERS, load_function

FUNCTION = "a function"
NEURAL = {"checkpoint", "precision", "max_pair_length"}
SUPPORTED = {
    **dict.fromkeys(("chrf", "chrf++"), frozenset({"lowercase"})),
    "sbleu": {"lowercase", "tokenize", "langs"},
    "ter": {"workers"},
    "yisi": NEURAL | {"langs", "layer", "alpha", "idf", "ngram"},
    "bertscore": NEURAL | {"langs", "layer", "alpha", "idf"},
    "bleurt": NEURAL | {"gelu"},
    **dict.fromkeys(("comet", "comet-qe", "cometkiwi", "metricx", "metricx-qe"), NEURAL | {"base_model"}),
    FUNCTION: {"workers", "lower_is_better"},
}

Single = str | Callable[..., Any] | Utility | Mapping[str, Any]
Spec = Single | Sequence[Single]
"""Whatever names a utility: the first argument of `load_utility`."""


def load_utility(
    name: Spec = DEFAULT_UTILITY,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    precision: str | None = None,
    langs: str | None = None,
    tokenize: str | None = None,
    lowercase: bool | None = None,
    max_pair_length: int | None = None,
    gelu: str | None = None,
    layer: int | None = None,
    alpha: float | None = None,
    ngram: int | None = None,
    idf: str | os.PathLike[str] | Iterable[str] | None = None,
    base_model: str | os.PathLike[str] | None = None,
    lower_is_better: bool | None = None,
    workers: int | None = None,
    weights: Sequence[float] | None = None,
) -> Utility:
    """Sets up a utility. An option that it does not support is an error.

    Args:
        name: One of `options.UTILITIES`, alone or as `name=checkpoint`; a function, or its name as `file.py:function`
            or `module:function`; or a dictionary of these arguments. A list of such makes an ensemble, and an
            option then goes to each member that supports it.
        checkpoint: The folder, zip archive or hub id of a neural utility, instead of its default.
        precision: `float32` or `bfloat16`. By default the first on CPU and the second on accelerators.
        langs: The language pair, such as `en-zh`. It picks the tokenizer of sBLEU and the encoder of YiSi or BERTScore.
        tokenize: A sacrebleu tokenizer for `sbleu`, instead of the language's.
        lowercase: Makes an n-gram utility ignore case.
        max_pair_length: The tokens of one input of the network, a pair or a text, instead of the checkpoint's limit.
        gelu: `tanh` (the official BLEURT) or `erf` (its PyTorch ports), instead of the checkpoint's.
        layer: The layer whose output YiSi or BERTScore compares, from 1.
        alpha: The weight of recall in their F-score, from 0 (precision alone) to 1.
        ngram: The length of the n-grams that YiSi matches.
        idf: A text file or a list of sentences, from which YiSi or BERTScore learns to weigh rare tokens more.
        base_model: Where COMET or MetricX finds its tokenizer, instead of the model that it was trained from.
        lower_is_better: Says that a function returns an error.
        workers: The processes that call a function or TER. By default one for each core.
        weights: Makes an ensemble a weighted sum, instead of a mean of ranks.
    """
    options = {option: value for option, value in locals().items() if option not in ("name", "weights")}
    members = Member.all_of(name)
    _share(options, members)
    if weights is None and isinstance(name, Mapping):
        weights = name.get("weights")
    if weights is not None:
        weights = list(weights) if isinstance(weights, Iterable) else [weights]
        if len(weights) != len(members) or len(members) < 2:
            raise MbrError(f"an ensemble takes one weight for each utility, not {len(weights)} for {len(members)}.")
        for weight in weights:
            check_range("a weight", -1 if weight is None else weight, 0, 1e6, whole=False)
        if not any(weights):
            raise MbrError("at least one weight must be above 0.")
    # A mistyped function is reported before any download.
    early = {id(member): member.load() for member in members if member.kind == FUNCTION}
    loaded = [early.get(id(member)) or member.load() for member in members]
    return loaded[0] if len(loaded) == 1 else Ensemble(loaded, weights)


@dataclasses.dataclass
class Member:
    """A utility that is yet to be loaded."""

    given: Any
    kind: str | None
    """A key of `SUPPORTED`, or None for a utility that is set up already."""
    options: dict[str, Any]

    @classmethod
    def all_of(cls, spec: Spec) -> list[Self]:
        if isinstance(spec, Mapping):
            members = cls.all_of(spec.get("name", DEFAULT_UTILITY))
            _share({option: value for option, value in spec.items() if option not in ("name", "weights")}, members)
            return members
        members = [cls._of(single) for single in (spec if isinstance(spec, list | tuple) else [spec])]
        if not members:
            raise MbrError("the list of utilities is empty.")
        return members

    @classmethod
    def _of(cls, single: Any) -> Self:
        if isinstance(single, Utility):
            return cls(single, None, {})
        if isinstance(single, Mapping):
            member, *others = cls.all_of(single)
            if others or "weights" in single:
                raise MbrError("a member of an ensemble is one utility; the ensemble's own `weights` weigh it.")
            return member
        name, _, checkpoint = single.partition("=") if isinstance(single, str) else (None, None, None)
        if name in UTILITIES:
            member = cls(name, name, {})
            _share({"checkpoint": None if name == single else checkpoint}, [member])
            return member
        if callable(single) or (isinstance(single, str) and ":" in single):
            return cls(single, FUNCTION, {})
        raise MbrError(
            f"unknown utility {single!r:.60}; choose from {', '.join(UTILITIES)}, or name a function as file.py:name."
        )

    @property
    def needs_reference(self) -> bool:
        """As far as its name tells."""
        return self.kind in UTILITIES and (
            self.kind not in SOURCE_READERS or (self.kind == "comet" and "checkpoint" not in self.options)
        )

    def supports(self, option: str) -> bool:
        return self.kind is not None and option in SUPPORTED[self.kind]

    def load(self) -> Utility:
        if self.kind is None:
            return self.given
        return (load_function if self.kind == FUNCTION else LOADERS[self.kind])(self.given, **self.options)


def _share(options: dict[str, Any], members: Sequence[Member]) -> None:
    """Hands each option to the members that support it and have none of their own."""
    _check_values(options)
    for option, value in options.items():
        if value is None or (value is False and option in ("lowercase", "lower_is_better")):
            continue
        takers = [member for member in members if member.supports(option) and option not in member.options]
        if option == "checkpoint" and len(takers) != 1 and any(member.supports(option) for member in members):
            raise MbrError("it is not clear whose checkpoint this is; name each utility's as NAME=CHECKPOINT.")
        for member in takers:
            member.options[option] = value
        # Every utility is for some language, and computes in float32 unless it says otherwise.
        harmless = option == "langs" or (option == "precision" and value == "float32")
        if not harmless and not any(member.supports(option) for member in members):
            names = " or ".join(member.kind or "a utility that is loaded already" for member in members)
            others = ", ".join(kind for kind, supported in SUPPORTED.items() if option in supported) or "none"
            raise MbrError(f"{names} does not support {option}={value!r:.60}; drop it. Those that do: {others}.")


def _check_values(options: dict[str, Any]) -> None:
    """Before any download."""
    given = options.get
    for name in ("lowercase", "lower_is_better"):
        check_switch(name, given(name))
    for name, choices in (("precision", PRECISIONS), ("gelu", ("tanh", "erf"))):
        if given(name) is not None:
            check_choice(name, given(name), choices)
    for name, low, high in (("layer", 1, 1000), ("ngram", 1, 8), ("workers", 1, 1024)):
        check_range(name, given(name), low, high)
    check_range("alpha", given("alpha"), 0, 1, whole=False)
    if given("langs") is not None:
        split_langs(options["langs"])
    if "" in (given("checkpoint"), given("base_model")):
        raise MbrError("the name of a checkpoint is empty.")
