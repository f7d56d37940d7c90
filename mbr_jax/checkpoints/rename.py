"""Fills one of our networks from tensors named as transformers names them."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import jax
import numpy as np
from flax import nnx

from mbr_jax.errors import MbrError

Network = TypeVar("Network", bound=nnx.Module)

LEAVES = {"kernel": "weight", "scale": "weight", "embedding": "weight", "bias": "bias"}


def import_network(
    build: Callable[[nnx.Rngs], Network], table: Mapping[str, str], tensors: Mapping[str, np.ndarray], ignore: str
) -> Network:
    """Every parameter must be found, with its shape, and every tensor used unless it matches `ignore`.

    `table` maps the path of each of our layers to theirs. `{}` is a layer number: where only their side
    has one, ours is a stack of all the layers.
    """
    graph, state = nnx.split(jax.eval_shape(lambda: build(nnx.Rngs(0))))
    leaves, structure = jax.tree.flatten_with_path(nnx.to_pure_dict(state))
    names = [_their_names([key.key for key in path], table, leaf.shape) for path, leaf in leaves]

    expected = {name for group in names for name in group}
    missing = expected - tensors.keys()
    extra = {name for name in tensors.keys() - expected if not re.fullmatch(ignore, name)}
    if missing or extra:
        faults = [f"{what} {_some(found)}" for what, found in (("lack", missing), ("have extra", extra)) if found]
        raise MbrError(f"its weights {' and '.join(faults)}; they do not belong to its configuration.")

    arrays = [
        _convert({name: tensors[name] for name in group}, leaf, transpose=path[-1].key == "kernel")
        for (path, leaf), group in zip(leaves, names, strict=True)
    ]
    nnx.replace_by_pure_dict(state, jax.tree.unflatten(structure, arrays))
    return nnx.merge(graph, state)


def _their_names(path: list[str | int], table: Mapping[str, str], shape: tuple[int, ...]) -> list[str]:
    *layer, leaf = path
    numbers = [part for part in layer if isinstance(part, int)]
    theirs = table[".".join("{}" if isinstance(part, int) else part for part in layer)]
    if "{}" in theirs and not numbers:
        numbers = list(range(shape[0]))
    return [f"{theirs.format(number)}.{LEAVES[str(leaf)]}" for number in numbers or [0]]


def _convert(tensors: dict[str, np.ndarray], ours: jax.ShapeDtypeStruct, *, transpose: bool) -> jax.Array:
    stack = _aligned_empty(ours.shape, ours.dtype)
    rank = next(iter(tensors.values())).ndim
    layers = stack[None] if len(tensors) == 1 and rank == stack.ndim else stack
    for layer, (name, tensor) in zip(layers, tensors.items(), strict=False):
        target = layer.T if transpose else layer
        if tensor.shape != target.shape:
            raise MbrError(f"{name} has the shape {tensor.shape}, but its configuration implies {target.shape}.")
        # In strips, a transposing copy stays in the processor's cache.
        for start in range(0, len(tensor), 64):
            target[start : start + 64] = tensor[start : start + 64]
    return jax.device_put(stack)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX on CPU takes over an array at a multiple of 64 bytes, and copies any other."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _some(names: set[str]) -> str:
    shown = sorted(names)[:3]
    return ", ".join(shown) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
