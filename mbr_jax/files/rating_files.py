"""BLEURT's JSON Lines with ratings, and files of a metric's scores."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mbr_jax.errors import MbrError, located
from mbr_jax.files.lines import TextFile
from mbr_jax.pools import as_texts
from mbr_jax.ratings import Rating, with_placeholders_marked

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
ADVICE = 'Each line needs {"reference": ..., "candidate": ..., "score": ...}.'
LARGEST = 1e15
"""Its square still fits float32."""


def listed(paths: Paths) -> list[str]:
    names = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise MbrError(f"{name!r:.40} is not the name of a file.")
    return [os.fspath(name) for name in names]


def records_of(paths: Paths, advice: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The file, place and object of each line. No file may be empty."""
    names = listed(paths)
    if not names or len(set(map(os.path.realpath, names))) < len(names):
        raise MbrError("name at least one file, and each only once.")
    for file in [TextFile(name) for name in names]:
        where = None
        for where, record in file.records(advice):
            yield file.name, where, record
        if where is None:
            raise MbrError(f"{file.name} is empty. {advice}")


def read_ratings(paths: Paths, field: str = "score") -> list[Rating]:
    ratings = []
    for name, where, record in records_of(paths, ADVICE):
        with located(where):
            if field not in record:
                numbers = ", ".join(key for key, value in record.items() if isinstance(value, float))
                raise MbrError(f'"{field}" is missing.' + f" --field can name another key: {numbers}." * bool(numbers))
            raw = record.get("raw_score") is not None
            rating = pair_of(record)._replace(
                score=number(record.get(field), field),
                raw_score=number(record["raw_score"], "raw_score") if raw else None,
                lang_pair=_label(record, "lang_pair") or _label(record, "lang"),
                year=None if (year := _label(record, "year")) is None else _year(year),
                system=_label(record, "system"),
                file=name,
                place=where,
            )
            ratings.append(rating)
    return with_placeholders_marked(ratings)


def pair_of(record: dict[str, Any]) -> Rating:
    """The texts of a line, not yet rated. `references` wins over `reference`."""
    references = record.get("references")
    if references is not None and not (isinstance(references, list) and references):
        raise MbrError('"references" must be a list of at least one string.')
    for key in ("candidate", *["reference"] * (references is None), *["source"] * (record.get("source") is not None)):
        if not isinstance(record.get(key), str):
            raise MbrError(f'"{key}" is missing or not a string.')
        as_texts([record[key]], key)
    references = as_texts(references or [record["reference"]], '"references"')
    return Rating(record["candidate"], tuple(dict.fromkeys(references)), math.nan, record.get("source"))


def number(value: Any, key: str) -> float:
    if value is None:
        raise MbrError(f'"{key}" is missing or null.')
    if isinstance(value, str):
        raise MbrError(f'"{key}" is the string {value!r:.40}; write a number, without quotes.')
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < LARGEST:
        raise MbrError(f'"{key}" is {value!r:.40}, not a finite number below {LARGEST:.0e}.')
    return float(value)


def read_scores(path: Path) -> Float[np.ndarray, " N"]:
    """One number a line."""
    file, scores = TextFile(path), []
    lines = list(file)
    while lines and not lines[-1].strip():
        lines.pop()
    for place, line in enumerate(lines, 1):
        with located(file.at(place)):
            try:
                scores.append(number(float(line), "the score"))
            except ValueError:
                raise MbrError(f"{line!r:.40} is not a finite number.") from None
    return np.array(scores)


def _label(record: dict[str, Any], key: str) -> str | None:
    if not isinstance(value := record.get(key), str | int | float | None):
        raise MbrError(f'"{key}" must be a string or a number, not {value!r:.40}.')
    return None if value is None else str(value)


def _year(text: str) -> int:
    try:
        return int(float(text))
    except (ValueError, OverflowError):
        raise MbrError(f'"year" is {text!r:.40}, not a number.') from None
