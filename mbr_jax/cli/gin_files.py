"""Reads gin files and `--gin.name=value` overrides into the same groups of settings as the flags."""

import dataclasses
import functools
import inspect
import os
import re
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

import mbr_jax
from mbr_jax.cli.settings import GROUPS, Files
from mbr_jax.errors import MbrError
from mbr_jax.metric_recipes import Distillation, Evaluation, FineTuning, Pretraining
from mbr_jax.options import Decoding, Generation
from mbr_jax.recipes import Architecture, Hosts, Preparation, Selection, Training
from mbr_jax.synthetic import Synthesis


def _takes(*names: str, options: type) -> Callable[..., None]:
    """Tells gin a group's names, without importing the function that receives them."""

    def receiver(**settings: Any) -> None: ...

    names += tuple(field.name for field in dataclasses.fields(options))
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    receiver.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return receiver


@functools.cache
def _register() -> None:
    receivers = {
        "files": Files,
        "load_model": mbr_jax.load_model,
        "sample": Generation,
        "load_utility": mbr_jax.load_utility,
        "decode": Decoding,
        "prepare": _takes("files", "output", "langs", "vocabulary", options=Preparation),
        "select": _takes("data", "output", "model", "trusted", "precision", options=Selection),
        "network": Architecture,
        "train": _takes("workdir", "data", "task", "task_module", "dev", "langs", "init", options=Training),
        "hosts": Hosts,
        "synthesize": _takes("data", "output", options=Synthesis),
        "pretrain": _takes("data", "workdir", "init", options=Pretraining),
        "finetune": _takes("data", "workdir", "init", "dev", options=FineTuning),
        "distill": _takes("data", "workdir", "init", "teacher", options=Distillation),
        "evaluate": _takes(
            "data", "output", "format", "scores", "baseline", "save_scores", "tile_size", options=Evaluation
        ),
    }
    for group in GROUPS:
        gin.external_configurable(receivers[group], group, module="mbr_jax")
    # A wheel carries configs/ and gin/ inside the package; a checkout has them beside it.
    package = Path(mbr_jax.__file__).parent
    gin.add_config_file_search_path(str(package if (package / "configs").is_dir() else package.parent))
    # Gin's own readers use the locale's encoding, and take `gin/...` for a path inside the Python package `gin`.
    gin.config._FILE_READERS[:] = [(functools.partial(open, encoding="utf-8-sig"), os.path.isfile)]


def read_gin(files: Sequence[str], overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    _register()
    gin.clear_config()
    try:
        for file in files:
            gin.parse_config_file(file)
        names = [_bind(override) for override in overrides]
        for name in names:
            if "." not in name and not re.search(rf"%{re.escape(name)}\b", gin.config_str()):
                raise MbrError(f"nothing uses the macro {name}; settings are named GROUP.NAME ({', '.join(GROUPS)}).")
        return {group: gin.get_bindings(f"mbr_jax.{group}") for group in GROUPS}
    except Exception as error:  # Gin raises whatever Python's tokenizer and its own lookups do.
        raise MbrError(f"gin: {' '.join(str(error).split())}") from error


def _bind(override: str) -> str:
    """Returns the name that it bound."""
    name, equals, value = override.removeprefix("--gin.").partition("=")
    if not equals or "/" in name:
        raise MbrError(f"{override} is not of the form --gin.GROUP.NAME=VALUE.")
    try:
        gin.parse_config(f"{name} = {value}")
    except (SyntaxError, tokenize.TokenError):
        # The shell has removed the quotes of a string.
        gin.parse_config(f"{name} = {value!r}")
    return name
