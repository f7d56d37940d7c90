"""The entry point: arguments to settings, and every way of failing to a message and an exit status."""

import importlib.metadata
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mbr_jax.cli.interrupts import Interrupted, interruptible
from mbr_jax.cli.metric_commands import METRIC_COMMANDS
from mbr_jax.cli.parser import build_parser
from mbr_jax.cli.settings import GROUPS, Settings
from mbr_jax.cli.training_commands import TRAINING_COMMANDS
from mbr_jax.errors import MbrError
from mbr_jax.progress import log_to_stderr, logger

INPUTS = {"prepare": ("prepare", "files"), "select": ("select", "data")}
INPUTS |= {stage: (stage, "data") for stage in METRIC_COMMANDS}


def main(argv: Sequence[str] | None = None) -> int:
    status = _status(argv)
    if status and (hosts := sys.modules.get("jax.distributed")) and hosts.is_initialized():
        # An orderly exit would wait for the other hosts, while they wait for this one.
        os._exit(status)
    return status


def _status(argv: Sequence[str] | None) -> int:
    try:
        with interruptible():
            _run(sys.argv[1:] if argv is None else argv)
    except Interrupted as interruption:
        print("mbr-jax: interrupted.", file=sys.stderr)
        return 128 + interruption.args[0]
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MbrError, OSError) as error:
        print(f"mbr-jax: error: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        remedy = "lower --batch-size, --tile-size, --beam-size or -n; in training, --pass-tokens"
        print(f"mbr-jax: error: out of memory; {remedy}.", file=sys.stderr)
        return 1
    return 0


def _run(argv: Sequence[str]) -> None:
    overrides = [argument for argument in argv if argument.startswith("--gin.")]
    parser = build_parser()
    arguments, unknown = parser.parse_known_args([argument for argument in argv if argument not in overrides])
    command = getattr(arguments, "stage", arguments.command)
    if flags := [argument for argument in unknown if argument.startswith("-") and argument != "-"]:
        name = " ".join(dict.fromkeys((arguments.command, command)))
        parser.error(f"{name} has no option {flags[0]}; see mbr-jax {name} --help")
    log_to_stderr(logging.WARNING if arguments.quiet else logging.INFO)

    # Whenever it loads a kept compilation, JAX 0.10 logs pages about CPU features that are only compiler hints.
    # Real failures still raise. This must be set before JAX is imported.
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    inputs, gin_files = arguments.input + unknown, arguments.gin_file
    if command == "train" or command in METRIC_COMMANDS:
        configs = [name for name in inputs if command == "train" or name.endswith(".gin")]
        inputs, gin_files = [name for name in inputs if name not in configs], configs + gin_files
    groups: dict[str, dict] = {group: {} for group in GROUPS}
    if gin_files or overrides:
        from mbr_jax.cli.gin_files import read_gin

        groups = read_gin(gin_files, overrides)
    if inputs:
        group, name = INPUTS.get(command, ("files", "input"))
        groups[group][name] = inputs
    for targets, value in vars(arguments).items():
        for group, _, name in (target.partition(".") for target in targets.split() if "." in target):
            groups[group][name] = value

    from mbr_jax.files.output import check_targets

    if command == "evaluate":
        outputs = (groups[command].get(name) for name in ("output", "save_scores"))
        check_targets([name for name in outputs if isinstance(name, str)], gin_files)
    if run := (TRAINING_COMMANDS | METRIC_COMMANDS).get(command):
        if command != "prepare":
            _keep_compilations()
        return run(groups)
    settings = Settings.of(groups)

    from mbr_jax.cli.commands import COMMANDS

    check_targets(settings.files.outputs, [*settings.inputs, *gin_files])
    _keep_compilations()
    COMMANDS[command](settings)


def _keep_compilations() -> None:
    """In the user's own cache folder, unless JAX was given one: whoever can write there can run code."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mbr_jax")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            logger.warning(f"Compilations will not be kept: {error}")
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
