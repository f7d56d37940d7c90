"""The commands that make a model, and their flags."""

import argparse
from typing import Any

from mbr_jax.cli.flags import Section, add_command
from mbr_jax.options import PRECISIONS
from mbr_jax.recipes import CRITERIA, SCHEDULES, Preparation, Selection, Training

PRECISION = "of the network (float32 on CPU, else bfloat16)"


def add_training_commands(commands: Any) -> None:
    _prepare(commands)
    _train(commands)
    _select(commands)


def _prepare(commands: Any) -> None:
    own = add_command(
        commands,
        "prepare",
        "filter and tokenise parallel text for training",
        ("FILE...", "TSV files, or source files each followed by its target file; plain or .gz"),
        """
        mbr-jax prepare train.en train.de --langs en-de -o corpus
        mbr-jax prepare europarl.tsv.gz crawl.en.gz crawl.de.gz --columns 1 2 --langs en-de -o corpus
        """,
    )
    flags = Section(own, "corpus", "prepare")
    flags.add("-o --output", "a new folder", metavar="FOLDER")
    flags.add("--langs", "the languages of the two sides, such as en-de", metavar="PAIR")
    flags.add("--columns", "the source's and the target's field in TSV files, from 1", type=int, nargs=2)
    flags.add("--vocab-size", f"subwords to learn, for both languages ({Preparation.vocab_size})", type=int)
    flags.add("--vocabulary", "instead, use this SentencePiece file, or that of a corpus or model", metavar="WHERE")
    flags.add("--max-tokens", f"drop pairs with a longer side ({Preparation.max_tokens})", type=int)
    flags.add("--max-ratio", f"drop pairs whose lengths differ by more ({Preparation.max_ratio})", type=float)


def _train(commands: Any) -> None:
    own = add_command(
        commands,
        "train",
        "train a translation model, or resume its training",
        ("CONFIG...", "gin files; the network's shape is set there, or as --gin.network.width=256"),
        """
        mbr-jax train configs/transformer_big.gin --workdir run --dry-run
        mbr-jax train configs/multi30k.gin --data corpus --dev val.en val.de --workdir run
        """,
    )
    run = Section(own, "run", "train")
    run.add("--workdir", "for the model, checkpoints and logs; the same command resumes", metavar="FOLDER")
    run.add("--data", "a corpus from mbr-jax prepare", metavar="FOLDER")
    run.add("--task", "instead, a seqio Task or Mixture", metavar="NAME")
    run.add("--task-module", "the Python module that registers it", metavar="MODULE")
    run.add("--dev", "a source and a reference file, or one TSV file", nargs="+")
    run.add("--langs", "the direction, such as de-en (the corpus's)", metavar="PAIR")
    run.add("--init", "start from this model's weights", metavar="MODEL")
    run.add("--dry-run", "print the settings, the parameter count and the memory needed", action="store_true")

    recipe = Section(own, "recipe", "train")
    recipe.add("--steps", f"({Training.steps})", type=int)
    recipe.add(
        "--batch-tokens", f"token positions a side in a step, over all devices ({Training.batch_tokens})", type=int
    )
    recipe.add("--learning-rate", f"at its peak ({Training.learning_rate})", type=float)
    recipe.add("--warmup-steps", f"({Training.warmup_steps})", type=int)
    recipe.add("--schedule", f"({Training.schedule})", choices=SCHEDULES)
    recipe.add("--dropout", f"({Training.dropout})", type=float)
    recipe.add("--label-smoothing", f"({Training.label_smoothing})", type=float)
    recipe.add("--pick-by", f"the dev score that chooses the model ({Training.pick_by})", choices=CRITERIA)
    recipe.add("--tokenize", "a sacrebleu tokenizer for dev BLEU (the language's)", metavar="NAME", name="dev_tokenize")
    recipe.add(
        "--checkpoint-every", f"steps between checkpoints and dev scores ({Training.checkpoint_every})", type=int
    )
    recipe.add("--seed", f"({Training.seed})", type=int)

    add_device_flags(own, "train")


def add_device_flags(own: argparse.ArgumentParser, group: str) -> None:
    memory = Section(own, "speed and memory", group)
    memory.add("--precision", PRECISION, choices=PRECISIONS)
    memory.add("--pass-tokens", "tokens a device takes at once; the rest is accumulated (by its memory)", type=int)
    memory.add("--remat", "compute activations again for the gradient, instead of keeping them", action="store_true")
    memory.add("--shard-parameters", "split weights and Adam's state over all devices", action="store_true")

    hosts = Section(own, "several hosts", "hosts")
    hosts.add("--distributed", "let JAX find the others, on Cloud TPU, Slurm or Open MPI", action="store_true")
    hosts.add("--coordinator", "or give the address of process 0", metavar="HOST:PORT")
    hosts.add("--num-processes", "with --coordinator", type=int)
    hosts.add("--process-id", "with --coordinator, from 0", type=int)


def _select(commands: Any) -> None:
    own = add_command(
        commands,
        "select",
        "keep the cleanest pairs of a corpus, by contrastive data selection",
        ("CORPUS", "a folder from mbr-jax prepare"),
        "mbr-jax select corpus -m run --trusted trusted --keep 0.7 -o selected",
    )
    flags = Section(own, "selection", "select")
    flags.add("-o --output", "a new folder", metavar="FOLDER")
    flags.add("-m --model", "a model trained on the corpus", metavar="MODEL")
    flags.add("--trusted", "a small clean corpus, prepared with the same vocabulary", metavar="CORPUS")
    flags.add("--keep", f"the share of the pairs to keep ({Selection.keep})", type=float)
    flags.add("--epochs", f"of fine-tuning on the trusted corpus ({Selection.epochs})", type=float)
    flags.add("--learning-rate", f"of that fine-tuning ({Selection.learning_rate})", type=float)
    flags.add("--precision", PRECISION, choices=PRECISIONS)
