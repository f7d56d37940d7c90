"""The commands. Each checks all its input, then streams it through the Python interface."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import mbr_jax
from mbr_jax.api.decoding import check_plan, check_pool, check_source, set_up, supported
from mbr_jax.api.scoring import Tally, for_scoring, refuse_unread
from mbr_jax.cli.settings import Files, Settings
from mbr_jax.errors import MbrError, located
from mbr_jax.files.candidates import CandidateFiles
from mbr_jax.files.lines import TextFile, is_json
from mbr_jax.files.output import line_writer, matrix_writer
from mbr_jax.files.pair_files import PairFiles
from mbr_jax.files.pool_file import choice_record, pool_record
from mbr_jax.pools import Choice, Pool, as_texts
from mbr_jax.progress import logger, progress_bar
from mbr_jax.utilities.base import Utility

if TYPE_CHECKING:
    from mbr_jax.generation.model import TranslationModel

Item = TypeVar("Item")
SHARED_WITH_FILTER = ("precision", "workers", "base_model")


def translate(settings: Settings) -> None:
    _choices_as_json(settings)
    sources = TextFile(settings.files.only_input)
    check_plan(_specs(settings)[0], settings.decoding)
    model, count = _model_for(sources, settings)
    settings, utility = _set_up(settings, langs=model.langs, precision=settings.model.get("precision"))
    sampled = f"{model.signature}|{settings.generation.signature}"
    results = mbr_jax.translate_stream(model, sources, utility, settings.generation, settings.decoding)
    _write_choices(results, count, settings, f"{sampled}|{utility.signature}", sampled)


def sample(settings: Settings) -> None:
    sources = TextFile(settings.files.only_input)
    model, count = _model_for(sources, settings)
    signature = f"{model.signature}|{settings.generation.signature}"
    with line_writer(settings.files.output) as write:
        for pool in _tracked(mbr_jax.sample_stream(model, sources, settings.generation), count, signature):
            write("\n".join(pool.candidates) if settings.files.format == "text" else pool_record(pool, signature))


def decode(settings: Settings) -> None:
    files, as_json = settings.files, _choices_as_json(settings)
    pools = CandidateFiles(
        files.input,
        num_candidates=files.num_candidates,
        source=files.source,
        log_probs=files.log_probs,
        pseudo_references=files.pseudo_references,
        num_references=files.num_references,
    )
    own, _ = _specs(settings)
    check_plan(own, settings.decoding)
    for where, pool in itertools.islice(pools, 1):
        with located(where):
            check_source(pool.source is not None, own, settings.decoding.qe_filter)
    settings, utility = _set_up(settings)
    refuse_unread(utility, bool(files.pseudo_references))
    count = 0
    for where, pool in pools:
        count += 1
        with located(where):
            check_pool(pool, utility, settings.decoding)
            utility.check(list(dict.fromkeys(pool.candidates + pool.references)))
            if not as_json and "\n" in "".join(pool.candidates):
                raise MbrError("a candidate has a line break, which would shift later lines; use --format jsonl.")
    results = mbr_jax.decode_stream((pool for _, pool in pools), utility, settings.decoding)
    _write_choices(results, count, settings, utility.signature)


def score(settings: Settings) -> None:
    files = settings.files
    pairs = PairFiles(files.only_input, files.references, files.source)
    count = sum(1 for _ in pairs.segments())
    if not count:
        raise MbrError(f"{files.only_input} has no segments to score.")
    utility = for_scoring(settings.utility, pairs.has_references, pairs.has_sources)
    refuse_unread(utility, bool(files.references))
    segments = functools.partial(pairs.segments, references=utility.needs_reference, source=utility.needs_source)
    tally = Tally(utility, settings.decoding.tile_size)
    tally.check(segments())
    as_json = _as_json(files)
    with line_writer(files.output) as write:
        for value in _tracked(tally.stream(segments()), count, utility.signature):
            if not files.corpus:
                write({"score": value, "signature": utility.signature} if as_json else f"{value:.6f}")
        summary = tally.summary()
        if files.corpus:
            write(summary if as_json else f"{summary['corpus']:.6f}")
    mean = f", mean of segments {summary['mean']:.4f}" if abs(summary["mean"] - summary["corpus"]) > 1e-5 else ""
    logger.info(f"Corpus score {summary['corpus']:.4f}{mean}")


COMMANDS: dict[str, Callable[[Settings], None]] = {run.__name__: run for run in (translate, sample, decode, score)}


def _specs(settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The utility's own options, and those that the QE filter takes, whether or not the utility does."""
    offered = {name: value for name, value in settings.utility.items() if name in SHARED_WITH_FILTER}
    shared = {} if settings.decoding.qe_filter is None else supported(settings.decoding.qe_filter, offered)
    return {name: value for name, value in settings.utility.items() if name not in shared}, shared


def _set_up(settings: Settings, **defaults: Any) -> tuple[Settings, Utility]:
    own, shared = _specs(settings)
    utility, decoding = set_up(own, settings.decoding, **defaults | shared)
    return dataclasses.replace(settings, decoding=decoding), utility


def _model_for(sources: TextFile, settings: Settings) -> tuple["TranslationModel", int]:
    """The model and the number of sources, all of which it can take."""
    if "name" not in settings.model:
        raise MbrError("name a model, such as -m google-t5/t5-small.")
    count = sum(1 for _ in sources)
    model = mbr_jax.load_model(**settings.model)
    for number, source in enumerate(sources, 1):
        with located(sources.at(number)):
            model.encode(*as_texts([source], "the line"))
    return model, count


def _as_json(files: Files) -> bool:
    return files.format == "jsonl" if files.format else is_json(files.output or "")


def _choices_as_json(settings: Settings) -> bool:
    if settings.decoding.nbest > 1 and settings.files.format == "text":
        raise MbrError("an n-best list does not fit one line of text; use --format jsonl.")
    return settings.decoding.nbest > 1 or _as_json(settings.files)


def _write_choices(
    results: Iterable[tuple[Pool, Choice]], count: int, settings: Settings, signature: str, sampled: str = ""
) -> None:
    files, as_json = settings.files, _choices_as_json(settings)
    signature = f"{signature}|{settings.decoding.signature}"
    with contextlib.ExitStack() as stack:
        write = stack.enter_context(line_writer(files.output))
        write_pool = stack.enter_context(line_writer(files.save_pools)) if files.save_pools and sampled else None
        write_matrix = stack.enter_context(matrix_writer(files.save_matrix, signature)) if files.save_matrix else None
        for pool, choice in _tracked(results, count, signature):
            write(choice_record(pool, choice, nbest=settings.decoding.nbest > 1) if as_json else choice.text)
            if write_pool:
                write_pool(pool_record(pool, sampled))
            if write_matrix and choice.matrix is not None:
                write_matrix(choice.matrix)


def _tracked(items: Iterable[Item], count: int, signature: str) -> Iterator[Item]:
    start = time.perf_counter()
    with progress_bar(count, "segments", at_once=True) as bar:
        for item in items:
            yield item
            bar.update()
    logger.info(f"{count:,} segments in {time.perf_counter() - start:.1f} s: {signature}")
