"""Pool files: JSON Lines, one source a line."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from mbr_jax.errors import MbrError, located
from mbr_jax.files.lines import TextFile
from mbr_jax.options import check_format
from mbr_jax.pools import Choice, Pool

POOL_FORMAT = 1
FIELDS = [field.name for field in dataclasses.fields(Pool) if field.name != "extra"]
ADVICE = (
    'A pool file has one {"candidates": [...]} a line. For plain text, give the lines per source with -n, '
    "or one file per system."
)


def read_pools(path: str | os.PathLike[str]) -> Iterator[Pool]:
    """The pools of a file, plain or gzipped, one at a time."""
    return (pool for _, pool in located_pools(TextFile(path)))


def located_pools(file: TextFile) -> Iterator[tuple[str, Pool]]:
    for where, record in file.records(ADVICE):
        with located(where):
            pool = pool_of(record)
        yield where, pool


def pool_of(record: dict[str, Any]) -> Pool:
    check_format("pool_format", record.pop("pool_format", POOL_FORMAT), POOL_FORMAT)
    if "candidates" not in record:
        raise MbrError(f'there is no "candidates" key, only {", ".join(record) or "none"}.')
    return Pool(**{name: record.pop(name) for name in FIELDS if name in record}, extra=record)


def pool_record(pool: Pool, signature: str) -> dict[str, Any]:
    fields = {name: value for name in FIELDS if (value := getattr(pool, name)) is not None}
    return {"pool_format": POOL_FORMAT, **fields, "pool_signature": signature}


def choice_record(pool: Pool, choice: Choice, *, nbest: bool) -> dict[str, Any]:
    """A pool's other keys pass through; one that has the name of a result gains the prefix `pool_`."""
    record: dict[str, Any] = {"text": choice.text, "index": choice.index, "expected_utility": choice.expected_utility}
    record |= {"pairs_scored": choice.pairs_scored, "pairs_truncated": choice.pairs_truncated}
    if nbest:
        record["nbest"] = [vars(candidate) for candidate in choice.nbest]
    if pool.log_probs is not None:
        record["log_prob"] = pool.log_probs[choice.index]
    record |= {name: value for name in ("source", "num_truncated") if (value := getattr(pool, name)) is not None}
    record["signature"] = choice.signature
    for name, value in pool.extra.items():
        key = name
        while key in record or (key != name and key in pool.extra):
            key = f"pool_{key}"
        record[key] = value
    return record
