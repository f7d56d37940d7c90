"""Minimum Bayes Risk decoding on JAX.

Names are imported on first use, so that `import mbr_jax` and `mbr-jax --help` do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mbr_jax.version import __version__

if TYPE_CHECKING:
    from mbr_jax.api.decoding import decode, decode_stream, utility_matrix
    from mbr_jax.api.evaluation import evaluate
    from mbr_jax.api.metric_training import distill, finetune, pretrain
    from mbr_jax.api.sampling import load_model, sample, sample_stream
    from mbr_jax.api.scoring import BleurtScorer, score
    from mbr_jax.api.synthesis import synthesize
    from mbr_jax.api.training import plan_training, select, train
    from mbr_jax.api.translation import translate, translate_stream
    from mbr_jax.corpus.prepare import prepare
    from mbr_jax.corpus.store import Corpus
    from mbr_jax.devices import Layout, join_hosts
    from mbr_jax.errors import MbrError
    from mbr_jax.files.pool_file import read_pools
    from mbr_jax.options import Decoding, Generation
    from mbr_jax.pools import Candidate, Choice, Pool, Scores
    from mbr_jax.recipes import Architecture, Hosts
    from mbr_jax.utilities.registry import load_utility

_EXPORTS = {
    "api.decoding": ("decode", "decode_stream", "utility_matrix"),
    "api.evaluation": ("evaluate",),
    "api.metric_training": ("distill", "finetune", "pretrain"),
    "api.sampling": ("load_model", "sample", "sample_stream"),
    "api.scoring": ("BleurtScorer", "score"),
    "api.synthesis": ("synthesize",),
    "api.training": ("plan_training", "select", "train"),
    "api.translation": ("translate", "translate_stream"),
    "corpus.prepare": ("prepare",),
    "corpus.store": ("Corpus",),
    "devices": ("Layout", "join_hosts"),
    "errors": ("MbrError",),
    "files.pool_file": ("read_pools",),
    "options": ("Decoding", "Generation"),
    "pools": ("Candidate", "Choice", "Pool", "Scores"),
    "recipes": ("Architecture", "Hosts"),
    "utilities.registry": ("load_utility",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mbr_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mbr_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
