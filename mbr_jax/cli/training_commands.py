"""The commands that make a model. Each takes the groups of settings that flags and gin have filled."""

from collections.abc import Callable
from typing import Any

import mbr_jax
from mbr_jax.errors import MbrError
from mbr_jax.progress import logger
from mbr_jax.recipes import Architecture, Hosts

PATHS = {"files", "output", "vocabulary", "data", "model", "trusted", "workdir", "dev", "init", "teacher"}
PATHS |= {"scores", "baseline", "save_scores"}
Groups = dict[str, dict[str, Any]]


def prepare(groups: Groups) -> None:
    mbr_jax.prepare(**complete(groups["prepare"], files="the bitext", output="-o FOLDER", langs="--langs en-de"))


def select(groups: Groups) -> None:
    needs = {"data": "a corpus", "output": "-o FOLDER", "model": "-m MODEL", "trusted": "--trusted CORPUS"}
    settings = complete(groups["select"], **needs)
    mbr_jax.select(**settings | {"data": only(settings["data"], "select reads one corpus from `mbr-jax prepare`")})


def train(groups: Groups) -> None:
    settings, network = dict(groups["train"]), groups["network"]
    if not settings.keys() & {"data", "task", "init"}:
        network = {"vocab_size": groups["prepare"].get("vocab_size")} | network
    settings["network"] = Architecture(**network) if network else None
    dry_run = settings.pop("dry_run", False)
    complete(settings, **{} if dry_run else {"workdir": "--workdir FOLDER"})
    mbr_jax.join_hosts(Hosts(**groups["hosts"]))
    if dry_run:
        _print_plan(mbr_jax.plan_training(**settings), settings)
    else:
        step = mbr_jax.train(**settings).best_step
        logger.info(f"Translate with the model of step {step:,}: -m {settings['workdir']}")


TRAINING_COMMANDS: dict[str, Callable[[Groups], None]] = {run.__name__: run for run in (prepare, select, train)}


def complete(settings: dict[str, Any], **needs: str) -> dict[str, Any]:
    if missing := [form for name, form in needs.items() if not settings.get(name)]:
        raise MbrError(f"give {' and '.join(missing)}.")
    for name in settings.keys() & PATHS:
        if isinstance(settings[name], int | float):
            raise MbrError(f"{name} is the number {settings[name]}; as a path, it needs quotes in gin.")
    return settings


def only(paths: str | list[str], rule: str) -> str:
    if isinstance(paths, list) and len(paths) > 1:
        raise MbrError(f"{rule}, not {len(paths)} files.")
    return paths[0] if isinstance(paths, list) else paths


def _print_plan(plan: dict[str, Any], given: dict[str, Any]) -> None:
    """As a gin file."""
    network = plan["network"] | {"tie_embeddings": plan["network"]["tie_output"]}
    for name in vars(Architecture()):
        print(f"network.{name} = {network[name]!r}")
    for name, value in (given | plan["train"]).items():
        if name != "network":
            print(f"train.{name} = {value!r}")
    state, step = plan["state_bytes"] / 2**30, plan["step_bytes"] / 2**30
    print(f"\n# Parameters: {plan['parameters']:,} ({plan['parameters'] / 1e6:.0f}M)")
    print(f"# A step: {plan['rows']:,} rows in {plan['passes']:,} passes, on {plan['devices']}")
    print(f"# Memory per device: {state + step:.2f} GiB ({state:.2f} for weights and Adam, {step:.2f} within a step)")
