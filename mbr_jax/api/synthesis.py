"""Making the synthetic pre-training data of BLEURT."""

import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mbr_jax.devices import Layout, resolve_precision
from mbr_jax.errors import MbrError
from mbr_jax.files.lines import TextFile, is_json
from mbr_jax.files.output import check_targets, is_device
from mbr_jax.progress import logger, progress_bar
from mbr_jax.synthesis.journal import JOURNAL, LOCK, Journal
from mbr_jax.synthesis.models import load_models
from mbr_jax.synthesis.pairs import Synthesizer
from mbr_jax.synthetic import Synthesis

LOSSES = {
    "blank": "Blank lines, left out",
    "long": "Sentences left out for having more tokens than max_tokens, or than a model takes",
    "unmasked": "Mask fillings left out because each word takes more than max_masks",
    "cut": "Pairs labelled from a text or a translation that was cut at a length limit",
}


def synthesize(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, layout: Layout | None = None, **settings: Any
) -> int:
    """Perturbs each sentence of a text file, labels the pairs, and returns how many `output` then holds.

    `settings` are the fields of `Synthesis`. After an interruption, the same call goes on where the last one stopped.
    """
    options, name = Synthesis(**settings), os.fspath(output)
    _check_output(name, os.fspath(input))
    file = TextFile(input)
    total, digest = _survey(file)
    precision = resolve_precision(options.precision)
    identity = json.loads(json.dumps(dataclasses.asdict(options), default=_plain))
    journal = Journal(Path(name).resolve(), identity | {"precision": precision, "input": digest})
    with journal.open(name):
        if (done := journal.counts["lines"]) < total:
            if done:
                logger.info(f"Resuming after line {done:,} of {total:,}.")
            layout = layout or Layout.local()
            synthesizer = Synthesizer(options, load_models(options, precision, layout), layout)
            lines = itertools.islice(enumerate(file, 1), done, total)
            with progress_bar(total, "lines", at_once=True, done=done) as bar:
                while chunk := list(itertools.islice(lines, options.chunk_lines)):
                    records, counts = synthesizer(chunk)
                    journal.append(records, counts | {"lines": len(chunk)})
                    bar.update(len(chunk))
            if _survey(file) != (total, digest):
                raise MbrError(f"{file.name} changed during the run; remove {name} and start again.")
    _report(journal.counts, name)
    return journal.counts["pairs"]


def _check_output(name: str, input: str) -> None:
    path = Path(name)
    if name == "-" or is_device(name) or name.lower().endswith(".gz"):
        raise MbrError(f"a run resumes from its output, so that must be a plain, uncompressed file, unlike {name}.")
    check_targets([name, f"{path.resolve()}{JOURNAL}", f"{path.resolve()}{LOCK}"], [input])


def _survey(file: TextFile) -> tuple[int, str]:
    """The number of lines and their digest. Reading them all finds a bad one before any model is loaded."""
    if is_json(file.name):
        raise MbrError(f"{file.name} is named as JSON, but the input must be plain text, one sentence a line.")
    digest, total, has_text = hashlib.sha256(), 0, False
    for total, line in enumerate(file, 1):
        if "\r" in (text := line.strip()):
            raise MbrError(f"{file.at(total)}: a carriage return within the line; end each line with a line feed.")
        digest.update(f"{text}\n".encode())
        has_text |= bool(text)
    if not has_text:
        raise MbrError(f"{file.name} has no sentences.")
    return total, digest.hexdigest()


def _plain(value: Any) -> Any:
    """A path or one of NumPy's numbers, for JSON."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value.item()


def _report(counts: Mapping[str, int], name: str) -> None:
    for kind, meaning in LOSSES.items():
        if counts[kind]:
            logger.warning(f"{meaning}: {counts[kind]:,}.")
    logger.info(f"{name} has {counts['pairs']:,} pairs from {counts['lines']:,} lines.")
