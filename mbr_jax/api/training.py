"""Training a translation model, and selecting its data."""

import math
import os
import shutil
from typing import Any

import jax

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.translation import load_checkpoint
from mbr_jax.corpus.direction import check_direction
from mbr_jax.corpus.store import Corpus
from mbr_jax.devices import Layout, resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.files.bitext import Bitext, Paths
from mbr_jax.files.output import new_folder
from mbr_jax.options import split_langs
from mbr_jax.progress import logger
from mbr_jax.recipes import Architecture, Selection, Training
from mbr_jax.training.data import CorpusData, Data
from mbr_jax.training.loop import Progress, fit
from mbr_jax.training.selection import fine_tuning, gains, write_selection
from mbr_jax.training.translation import TranslationJob
from mbr_jax.training.update import Updater
from mbr_jax.training.workdir import Workdir

Path = str | os.PathLike[str]


def train(workdir: Path, **settings: Any) -> Progress:
    """Trains a translation model, or goes on with the run in `workdir`. `load_model(workdir)` loads the best one.

    Args:
        workdir: A folder for the model, checkpoints and logs, which all hosts share.
        data: A corpus from `prepare`.
        task: Instead of `data`, a seqio Task or Mixture, or its registered name.
        task_module: A module to import first, which registers the task.
        dev: A source file and a reference file, or one TSV file. Their score picks the model to keep.
        langs: The direction, such as `de-en`. By default the corpus's own.
        init: A model to start from, with the data's vocabulary.
        network: An `Architecture`. By default that of `init`, or else transformer-base.
        layout: By default all devices of all hosts.
        **settings: The fields of `Training`.
    """
    if settings.get("data") is None and settings.get("task") is None:
        raise MbrError("give a corpus from `mbr-jax prepare` as --data, or a seqio task as --task.")
    job, options, layout = _set_up(**settings)
    if job.identity["dev"] is None:
        logger.info("There is no --dev set, so the latest model is kept.")
    logger.info(f"{_count(job):,} parameters, {job.rows:,} rows of {job.length} tokens a step, {_where(job, layout)}")
    return fit(job, options, workdir, layout)


def plan_training(workdir: Path | None = None, **settings: Any) -> dict[str, Any]:
    """What `train` would do and need. It makes the same checks and compiles the step, but writes nothing."""
    job, options, layout = _set_up(**settings)
    if workdir is not None and "data" in job.identity:
        Workdir(workdir, job.identity)
    update = Updater(job.skeleton, job.loss, options, job.example, layout)
    memory: Any = update.compiled.memory_analysis()
    resolved = {"precision": job.precision, "row_length": job.length}
    return {
        "train": vars(options) | resolved | {"pass_tokens": update.rows_per_device * job.length},
        "network": job.config.settings,
        "parameters": _count(job),
        "rows": job.rows,
        "passes": update.passes,
        "devices": _where(job, layout),
        "state_bytes": memory.argument_size_in_bytes,
        "step_bytes": memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes,
    }


def select(
    data: Path, output: Path, *, model: Path, trusted: Path, precision: str | None = None, **options: Any
) -> Corpus:
    """Keeps the cleanest pairs of a corpus, by contrastive data selection. `options` are the fields of `Selection`.

    Args:
        data: A corpus from `prepare`.
        output: A new folder for the kept pairs, and for `gains.npy`: the score of each pair of `data`.
        model: A model trained on `data`. Pairs are scored in its direction.
        trusted: A small clean corpus with the same vocabulary, on which a copy of the model is fine-tuned.
    """
    settings, precision, layout = Selection(**options), resolve_precision(precision), Layout.local()
    base = _load_trainable(model)
    corpus = Corpus(data)
    langs = "-".join(next(iter(base.prefixes))) if len(base.prefixes) == 1 else corpus.langs
    scored, clean = corpus.towards(langs), Corpus(trusted).towards(langs)
    for each in (scored, clean):
        with located(f"corpus {each.folder}"):
            base.check_vocabulary(each.vocabulary)
    with located(f"corpus {trusted}"):
        own, others = (CorpusData(each).pairs(0, 0, each.longest) for each in (clean, scored))
        check_direction(own, others, len(clean.vocabulary))
    tuning = fine_tuning(settings, clean, precision)
    with new_folder(output) as folder:
        logger.info(f"Fine-tuning a copy for {tuning.steps:,} steps on {len(clean):,} trusted pairs")
        fit(TranslationJob(tuning, None, CorpusData(clean), init=base), tuning, folder / "tuning", layout)
        networks = (load_checkpoint(name, precision).network for name in (model, folder / "tuning"))
        write_selection(folder, corpus, gains(scored, *networks, layout=layout), settings.keep)
        shutil.rmtree(folder / "tuning")
    kept = Corpus(output)
    logger.info(f"Kept {len(kept):,} of {len(corpus):,} pairs.")
    return kept


def _set_up(
    *,
    data: Path | Corpus | None = None,
    task: Any = None,
    task_module: str | None = None,
    dev: Paths | None = None,
    langs: str | None = None,
    init: Path | None = None,
    network: Architecture | None = None,
    layout: Layout | None = None,
    **settings: Any,
) -> tuple[TranslationJob, Training, Layout]:
    options, langs = Training(**settings), langs and "-".join(split_langs(langs))
    source: Data | None = None
    if data is not None and task is not None:
        raise MbrError("train on --data or on --task, not on both.")
    if data is not None:
        source = CorpusData((data if isinstance(data, Corpus) else Corpus(data)).towards(langs))
    elif task is not None:
        from mbr_jax.integrations.seqio_tasks import TaskData

        source = TaskData(task, task_module, langs)
    pairs = None if dev is None else list(Bitext(dev))
    start = None if init is None else _load_trainable(init)
    return TranslationJob(options, network, source, pairs, start), options, layout or Layout(tuple(jax.devices()))


def _load_trainable(name: Path) -> TranslationCheckpoint:
    checkpoint = load_checkpoint(name, "float32")
    with located(f"model {name}"):
        checkpoint.check_trainable()
    return checkpoint


def _count(job: TranslationJob) -> int:
    return sum(math.prod(leaf.shape) for leaf in job.skeleton.shapes.values())


def _where(job: TranslationJob, layout: Layout) -> str:
    return f"{len(layout)} × {layout.devices[0].device_kind} in {job.precision}"
