"""The weights in a T5X checkpoint of either format, read without t5x."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
from flax import serialization

from mbr_jax.checkpoints.folder import Folder
from mbr_jax.errors import MbrError, parsing

LEGACY, ORBAX = "checkpoint", "state/_METADATA"


def read_t5x(folder: Folder) -> dict[str, np.ndarray]:
    """By dotted names, without the optimiser's state."""
    root = Path(str(folder.root)).resolve()
    tensors = {}
    for name, stored in _legacy(root) if folder.has(LEGACY) else _orbax(root, folder.json(ORBAX)):
        with parsing(f"the tensor {name}"):
            if isinstance(stored, dict):
                # Left alone, tensorstore reads a missing file as zeros.
                stored = tensorstore.open(stored | {"fill_missing_data_reads": False}).result().read().result()
        if np.issubdtype(stored.dtype, np.integer):
            raise MbrError(f"the tensor {name} holds integers, not weights.")
        tensors[name] = stored
    return tensors


def _legacy(root: Path) -> list[tuple[str, Any]]:
    """Small tensors are inline. The file gives a location for the others, but it could name any host or path."""

    def walk(node: Any, *path: str) -> Iterator[tuple[str, Any]]:
        name = ".".join(path)
        if not isinstance(node, dict):
            yield name, np.asarray(node)
        elif "kvstore" in node:
            if "/" in name or "\\" in name:
                raise MbrError(f"{name!r} is not the name of a tensor.")
            yield name, {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{root}/target.{name}/"}}
        else:
            for key, child in node.items():
                yield from walk(child, *path, key)

    with parsing(LEGACY):
        return list(walk(serialization.msgpack_restore((root / LEGACY).read_bytes())["optimizer"]["target"]))


def _orbax(root: Path, metadata: dict[str, Any]) -> list[tuple[str, Any]]:
    with parsing(ORBAX):
        paths = [[part["key"] for part in leaf["key_metadata"]] for leaf in metadata["tree_metadata"].values()]
        names = [".".join(path[1:]) for path in paths if path[0] == "target"]
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{root}/state/"}}
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"
    return [(name, {"driver": driver, "kvstore": store | {"path": f"target.{name}/"}}) for name in names]
