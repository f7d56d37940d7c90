"""The `metric` commands, and their flags."""

import argparse
from collections.abc import Callable
from typing import Any

from mbr_jax.cli.flags import Section, add_command, numbers_by_name
from mbr_jax.cli.training_parser import PRECISION, add_device_flags
from mbr_jax.metric_recipes import RECIPES, SPLITS, Distillation, Evaluation, FineTuning, MetricTraining, Pretraining
from mbr_jax.options import PRECISIONS
from mbr_jax.recipes import SCHEDULES
from mbr_jax.synthetic import PERTURBATIONS, SIGNALS, Synthesis

GIN = "; a name that ends in .gin is read as settings"


def add_metric_commands(commands: Any, add_utility_flags: Callable[[argparse.ArgumentParser], None]) -> None:
    summary = "train a BLEURT, or compare any utility with human ratings"
    metric = commands.add_parser("metric", help=summary, description=f"T{summary[1:]}.", allow_abbrev=False)
    stages = metric.add_subparsers(dest="stage", required=True, metavar="COMMAND", prog=metric.prog)
    for add in (_synthesize, _pretrain, _finetune, _distill):
        add(stages)
    add_utility_flags(_evaluate(stages))


def _synthesize(stages: Any) -> None:
    own = add_command(
        stages,
        "metric synthesize",
        "perturb sentences and label the pairs, for pre-training",
        ("SENTENCES", f"text, one sentence a line{GIN}"),
        "mbr-jax metric synthesize wikipedia.txt -o synthetic.jsonl",
    )
    pairs = Section(own, "pairs", "synthesize")
    pairs.add("-o --output", "JSON Lines; the same command resumes")
    pairs.add("--methods", "(all)", nargs="+", choices=PERTURBATIONS)
    pairs.add("--methods-per-line", "draw this many of them for each sentence (all)", type=int)
    pairs.add("--max-masks", f"({Synthesis.max_masks})", type=int)
    pairs.add("--beam-size", f"of mask filling ({Synthesis.beam_size})", type=int)
    pairs.add("--beams-kept", f"the final beams that become pairs ({Synthesis.beams_kept})", type=int)
    pairs.add("--drop-rate", f"pairs repeated with words dropped ({Synthesis.drop_rate})", type=float)
    pairs.add("--seed", f"({Synthesis.seed})", type=int)
    models = Section(own, "models", "synthesize")
    for flag, job in (
        ("--masked-lm", "fills masks"),
        ("--forward-model", "translates into French and German"),
        ("--backward-model", "translates back"),
        ("--bertscore-model", "gives BERTScore"),
        ("--entailment-model", "was trained on MNLI"),
    ):
        models.add(flag, f"{job} ({getattr(Synthesis, flag[2:].replace('-', '_'))})", metavar="MODEL")
    models.add("--precision", PRECISION, choices=PRECISIONS)


def _pretrain(stages: Any) -> None:
    own = add_command(
        stages,
        "metric pretrain",
        "teach an encoder the signals of synthetic pairs",
        ("PAIRS...", f"files from mbr-jax metric synthesize{GIN}"),
        "mbr-jax metric pretrain synthetic.jsonl --init FacebookAI/roberta-base --without bleu rouge --workdir pre",
    )
    signals = _training_flags(own, "pretrain", Pretraining)
    signals.add("--without", "signals to switch off", nargs="+", choices=SIGNALS)
    signals.add("--task-weights", "such as bleu=0.5,entailment=2 (1 each)", type=numbers_by_name, metavar="NAME=X,...")


def _finetune(stages: Any) -> None:
    own = add_command(
        stages,
        "metric finetune",
        "train a metric on human ratings",
        ("RATINGS...", f"BLEURT's JSON Lines{GIN}"),
        """
        mbr-jax metric finetune ratings.jsonl --init FacebookAI/roberta-base --workdir run
        mbr-jax metric finetune configs/metric/multilingual_small.gin da.jsonl mqm.jsonl --workdir run
        """,
    )
    data = _training_flags(own, "finetune", FineTuning)
    data.add("--dev", "ratings to choose the model on, instead of a share", nargs="+")
    data.add("--recipe", f"z-scores; 0 to 1 with added pairs; or as rated ({FineTuning.recipe})", choices=RECIPES)
    data.add("--added-share", f"the pairs that v0.2 adds for each rated one ({FineTuning.added_share})", type=float)
    _subset_flags(own, "finetune", "bad", "take this many")


def _distill(stages: Any) -> None:
    own = add_command(
        stages,
        "metric distill",
        "train a small metric on the scores of a large one",
        ("TEXT...", f"ratings, synthetic pairs or pool files{GIN}"),
        "mbr-jax metric distill ratings.jsonl pools.jsonl --teacher large --init large --layers 3 --workdir small",
    )
    data = _training_flags(own, "distill", Distillation)
    data.add("--teacher", "a BLEURT checkpoint", metavar="MODEL")
    data.add("--pairs-per-pool", f"drawn from each pool's matrix ({Distillation.pairs_per_pool})", type=int)


def _evaluate(stages: Any) -> argparse.ArgumentParser:
    own = add_command(
        stages,
        "metric evaluate",
        "compare a utility with human ratings",
        ("RATINGS...", f"BLEURT's JSON Lines{GIN}"),
        """
        mbr-jax metric evaluate ratings.jsonl -u chrf --save-scores chrf.txt
        mbr-jax metric evaluate ratings.jsonl -u bleurt --checkpoint run --baseline chrf.txt --format json
        """,
    )
    flags = Section(own, "evaluation", "evaluate")
    flags.add("-o --output", "(standard output)")
    flags.add("--format", "(text; json if -o ends in .json)", choices=("text", "json"))
    flags.add("--save-scores", "also write the score of each rating, one a line")
    flags.add("--scores", "evaluate such a file, instead of a utility")
    flags.add("--baseline", "such a file from another metric, to report the gain over it")
    flags.add("--resamples", f"for the 95%% intervals; 0 gives none ({Evaluation.resamples})", type=int)
    flags.add("--seed", f"({Evaluation.seed})", type=int)
    flags.add("--darr-threshold", "the difference in rating that counts (25 in raw_score)", type=float)
    flags.add("--tile-size", "tokens per device and call of a neural utility", type=int)
    _subset_flags(own, "evaluate", "good", "leave out this many")
    return own


def _subset_flags(own: argparse.ArgumentParser, group: str, quality: str, split: str) -> None:
    flags = Section(own, "which ratings", group)
    flags.add("--field", f"the key of the rating ({Evaluation.field})", metavar="KEY")
    flags.add("--skew", f"quality drift: the higher, the more only {quality} translations are kept (0)", type=float)
    flags.add("--split-by", "divide the ratings between training and evaluation", choices=SPLITS)
    flags.add("--split", f"{split} systems or inputs", type=int)
    flags.add("--split-seed", f"of the skew and the split ({Evaluation.split_seed})", type=int)


def _training_flags(own: argparse.ArgumentParser, group: str, defaults: type[MetricTraining]) -> Section:
    """Returns the section for the stage's own flags."""
    run = Section(own, "run", group)
    run.add("--workdir", "for the model, checkpoints and logs; the same command resumes", metavar="FOLDER")
    run.add("--init", "a BERT, RoBERTa, XLM-R or RemBERT encoder, a BLEURT, or an earlier run", metavar="MODEL")
    run.add("--layers", "keep only its first layers (all)", type=int)
    run.add("--max-pair-length", "tokens of a pair (the model's limit)", type=int)
    data = Section(own, "data", group)
    data.add("--dev-share", f"held out to choose the model on ({defaults.dev_share})", type=float)

    recipe = Section(own, "optimisation", group)
    recipe.add("--epochs", f"({defaults.default_epochs})", type=float)
    recipe.add("--steps", "instead of epochs", type=int)
    recipe.add("--batch-size", f"pairs in a step on average, over all devices ({defaults.batch_size})", type=int)
    recipe.add("--learning-rate", f"at its peak ({defaults.learning_rate})", type=float)
    recipe.add("--warmup-steps", "(a tenth of the steps)", type=int)
    recipe.add("--schedule", f"({defaults.schedule})", choices=SCHEDULES)
    recipe.add("--dropout", f"({defaults.dropout})", type=float)
    recipe.add("--checkpoint-every", "steps between checkpoints and dev scores (a quarter of an epoch)", type=int)
    recipe.add("--seed", f"({defaults.seed})", type=int)
    add_device_flags(own, group)
    return data
