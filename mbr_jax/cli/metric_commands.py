"""The `metric` commands. Each takes the groups of settings that flags and gin have filled."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import mbr_jax
from mbr_jax.cli.settings import utility_files
from mbr_jax.cli.training_commands import Groups, complete, only
from mbr_jax.files.lines import is_json
from mbr_jax.options import check_choice
from mbr_jax.progress import logger
from mbr_jax.recipes import Hosts

HEADINGS = {"kendall": "Kendall", "pearson": "Pearson", "darr": "DARR", "system_accuracy": "System accuracy"}


def synthesize(groups: Groups) -> None:
    settings = dict(complete(groups["synthesize"], data="a file of sentences", output="-o FILE"))
    mbr_jax.synthesize(only(settings.pop("data"), "synthesize reads one file"), **settings)


def pretrain(groups: Groups) -> None:
    workdir = _train("pretrain", groups, data="synthetic pairs")
    logger.info(f"Fine-tune it with: --init {workdir}")


def finetune(groups: Groups) -> None:
    workdir = _train("finetune", groups, data="ratings")
    logger.info(f"Use it as: -u bleurt --checkpoint {workdir}")


def distill(groups: Groups) -> None:
    workdir = _train("distill", groups, data="text to learn on", teacher="--teacher MODEL")
    logger.info(f"Use it as: -u bleurt --checkpoint {workdir}")


def evaluate(groups: Groups) -> None:
    from mbr_jax.files.output import check_targets, line_writer
    from mbr_jax.files.rating_files import listed

    settings = dict(complete(groups["evaluate"], data="ratings"))
    output, form = settings.pop("output", None), settings.pop("format", None)
    check_choice("format", form := form or ("json" if is_json(output or "") else "text"), ("text", "json"))
    inputs = [*listed(settings["data"]), settings.get("scores"), settings.get("baseline")]
    check_targets([output, settings.get("save_scores")], [*inputs, *utility_files(groups["load_utility"])])
    report = mbr_jax.evaluate(utility=groups["load_utility"] or None, **settings)
    with line_writer(output) as write:
        write(json.dumps(report, indent=2, ensure_ascii=False) if form == "json" else "\n".join(_table(report)))
    for signature in dict.fromkeys(report["signatures"]):
        logger.info(signature)


METRIC_COMMANDS: dict[str, Callable[[Groups], None]] = {
    run.__name__: run for run in (synthesize, pretrain, finetune, distill, evaluate)
}


def _train(stage: str, groups: Groups, **needs: str) -> str:
    settings = complete(groups[stage], **needs, init="--init MODEL", workdir="--workdir FOLDER")
    mbr_jax.join_hosts(Hosts(**groups["hosts"]))
    logger.info(f"The model is that of step {getattr(mbr_jax, stage)(**settings).best_step:,}.")
    return settings["workdir"]


def _table(report: dict[str, Any]) -> Iterator[str]:
    results = list(report["lang_pairs"].items())
    results += [("average", report["average"])] * (len(results) > 1)
    shown = [name for name in HEADINGS if name in ("kendall", "pearson") or report["average"][name] is not None]
    rows = [["", "Ratings", *map(HEADINGS.__getitem__, shown)]]
    for label, result in results:
        label = label if label.isprintable() else repr(label)
        rows.append([label, f"{result['ratings']:,}", *(_cell(result, name, "") for name in shown)])
        if "gain" in result:
            rows.append(["  gain", "", *(_cell(result["gain"], name, "+") for name in shown)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(figures: dict[str, Any], name: str, sign: str) -> str:
    if figures[name] is None:
        return "-"
    interval = figures.get(f"{name}_interval")
    return f"{figures[name]:{sign}.3f}" + (f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else "")
