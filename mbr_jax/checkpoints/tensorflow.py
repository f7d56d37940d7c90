"""Reads a TensorFlow tensor bundle without TensorFlow.

The index is a LevelDB table from variable names to protobuf entries; the data files hold raw tensors.
"""

import dataclasses
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import cramjam
import google_crc32c
import numpy as np

from mbr_jax.checkpoints.folder import Folder
from mbr_jax.errors import parsing

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
DTYPES = {1: "float32", 2: "float64", 3: "int32", 9: "int64", 19: "float16"}


@dataclasses.dataclass(frozen=True)
class Entry:
    dtype: str
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    masked_crc32c: int


def read_bundle(folder: Folder, prefix: str) -> dict[str, np.ndarray]:
    with parsing(f"{prefix}.index"):
        num_shards, entries = read_index(folder.file(f"{prefix}.index").read_bytes())
    tensors = {}
    for shard in range(num_shards):
        name = f"{prefix}.data-{shard:05}-of-{num_shards:05}"
        with parsing(name), folder.file(name).open("rb") as file:
            # In file order, since seeking backwards in a zip archive unpacks it again from the start.
            for variable, entry in sorted(entries.items(), key=lambda item: item[1].offset):
                if entry.shard == shard:
                    file.seek(entry.offset)
                    data = _verified(file.read(entry.size), entry.masked_crc32c, variable)
                    tensors[variable] = np.frombuffer(data, entry.dtype).reshape(entry.shape)
    return tensors


def read_index(table: bytes) -> tuple[int, dict[str, Entry]]:
    """The number of data files, and where each variable lies in them."""
    if not table.endswith(MAGIC):
        raise ValueError("not a TensorFlow checkpoint index")
    footer = io.BytesIO(table[-FOOTER_SIZE:])
    _varint(footer), _varint(footer)  # The meta-index, which bundles leave empty.
    messages = {
        key.decode(): _message(value)
        for _, handle in _records(table, footer)
        for key, value in _records(table, io.BytesIO(handle))
    }
    return messages.pop("")[1][0], {name: _entry(name, fields) for name, fields in messages.items()}


def _entry(name: str, fields: dict[int, list[Any]]) -> Entry:
    dtype, shard, offset, size, crc = (sum(fields[number]) for number in (1, 3, 4, 5, 6))
    if dtype not in DTYPES:
        raise ValueError(f"{name} has the unsupported type {dtype}")
    shape = tuple(sum(_message(axis)[1]) for axis in _message(b"".join(fields[2]))[2])
    return Entry(DTYPES[dtype], shape, shard, offset, size, crc)


def _records(table: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of the block that `handle` points to."""
    start = _varint(handle)
    end = start + _varint(handle)
    stored = _verified(table[start : end + 1], int.from_bytes(table[end + 1 : end + 5], "little"), "a block")
    block = bytes(cramjam.snappy.decompress_raw(stored[:-1])) if stored[-1] else stored[:-1]
    size = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < size:
        shared, fresh, value_size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(fresh)
        yield key, stream.read(value_size)


def _message(data: bytes) -> dict[int, list[Any]]:
    """A protobuf message as the values of each field number. Fields equal to zero are absent."""
    stream, fields = io.BytesIO(data), defaultdict[int, list[Any]](list)
    while stream.tell() < len(data):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            fields[number].append(_varint(stream))
        elif wire_type == 2:
            fields[number].append(stream.read(_varint(stream)))
        else:
            fields[number].append(int.from_bytes(stream.read(4 if wire_type == 5 else 8), "little"))
    return fields


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def _verified(data: bytes, masked_crc: int, what: str) -> bytes:
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 != masked_crc:
        raise ValueError(f"{what} fails its checksum")
    return data
