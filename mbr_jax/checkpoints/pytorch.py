"""Reads the weights of a transformers checkpoint without PyTorch: safetensors or `torch.save` files."""

import collections
import io
import pickle
import zipfile
from collections.abc import Callable
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from mbr_jax.checkpoints.folder import PICKLES, SAFETENSORS, Folder
from mbr_jax.errors import MbrError, parsing

STORAGES = {
    "FloatStorage": np.dtype("float32"),
    "DoubleStorage": np.dtype("float64"),
    "HalfStorage": np.dtype("float16"),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "LongStorage": np.dtype("int64"),
    "IntStorage": np.dtype("int32"),
    "ByteStorage": np.dtype("uint8"),
    "BoolStorage": np.dtype("bool"),
}
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def read_weights(folder: Folder) -> dict[str, np.ndarray]:
    names = [folder.file(*SAFETENSORS, *PICKLES).name]
    if names[0].endswith(".json"):
        with parsing(names[0]):
            names = sorted({Path(name).name for name in folder.json(names[0])["weight_map"].values()})
    tensors: dict[str, np.ndarray] = {}
    for name in names:
        with parsing(name):
            tensors |= (_read_safetensors if name.endswith(".safetensors") else read_pickle)(folder.file(name))
    return tensors


def _read_safetensors(file: Traversable) -> dict[str, np.ndarray]:
    if isinstance(file, Path):
        return safetensors.numpy.load_file(file)
    return safetensors.numpy.load(file.read_bytes())


class _View(NamedTuple):
    """A tensor as the pickle describes it: a window on a storage."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Inert(dict):
    """Stands for any other object, and drops what it is built from."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, *_: Any) -> None: ...

    append = extend = add = __setstate__


class _Unpickler(pickle.Unpickler):
    """Builds plain containers and descriptions of tensors. Every other name is refused or, if `lenient`, inert."""

    def __init__(self, file: IO[bytes], lenient: bool = False):
        super().__init__(file)
        self.lenient = lenient
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGES:
            return name
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _View(storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        if self.lenient:
            return type(name, (_Inert,), {})
        raise MbrError(
            f"its weights file asks to run {module}.{name}, which is never done. Save the weights as safetensors."
        )

    def persistent_load(self, saved_id: tuple[Any, ...]) -> str:
        _, kind, key, *_ = saved_id
        self.dtypes[key] = STORAGES[kind]
        return key


def read_lightning(path: Traversable) -> dict[str, np.ndarray]:
    """Beside the weights, such a file holds whatever objects its trainer had."""
    return read_pickle(path, "state_dict")


def read_pickle(path: Traversable, entry: str | None = None) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        views, storage = (_open_zip if is_zip else _open_legacy)(file, entry is not None)
        views = views if entry is None else views[entry]
        storages = {key: storage(key) for key in dict.fromkeys(view.storage for view in views.values())}
    return {name: _tensor(storages[view.storage], view) for name, view in views.items()}


def _tensor(storage: np.ndarray, view: _View) -> np.ndarray:
    """NumPy's constructor checks that the window lies inside the storage."""
    strides = [stride * storage.itemsize for stride in view.strides]
    return np.ndarray(view.shape, storage.dtype, storage.view(np.uint8), view.offset * storage.itemsize, strides)


def _open_zip(file: IO[bytes], lenient: bool) -> tuple[Any, Callable[[str], np.ndarray]]:
    archive = zipfile.ZipFile(file)
    root = archive.namelist()[0].partition("/")[0]
    unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), lenient)
    return unpickler.load(), lambda key: np.frombuffer(archive.read(f"{root}/data/{key}"), unpickler.dtypes[key])


def _open_legacy(file: IO[bytes], lenient: bool) -> tuple[Any, Callable[[str], np.ndarray]]:
    """Before PyTorch 1.6: five pickles, then each storage behind its number of elements."""
    magic, _protocol, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != LEGACY_MAGIC:
        raise ValueError("not a PyTorch file")
    unpickler = _Unpickler(file, lenient)
    views, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        dtype = unpickler.dtypes[key]
        storages[key] = np.frombuffer(file.read(int.from_bytes(file.read(8), "little") * dtype.itemsize), dtype)
    return views, storages.__getitem__
