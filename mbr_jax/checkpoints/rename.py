"""Fills one of our networks from tensors that may have other names and layouts."""

import math
import re
from collections.abc import Callable, Mapping

import jax
import numpy as np
from flax import nnx

from mbr_jax.errors import MbrError
from mbr_jax.nn.parameters import Network, Skeleton

TORCH_LEAVES = {"kernel": "weight", "scale": "weight", "embedding": "weight", "bias": "bias"}


def import_network(
    build: Callable[[nnx.Rngs], Network],
    table: Mapping[str, str] | None,
    tensors: Mapping[str, np.ndarray],
    ignore: str = "",
    *,
    flax: bool = False,
) -> Network:
    """Every parameter must be found, with its shape, and every tensor used unless it matches `ignore`.

    `table` maps the path of each of our layers to theirs, if they differ. `{}` is a layer number: where only their
    side has one, ours is a stack of all the layers. Within a layer, tensors are as in PyTorch, or else as in `flax`.
    """
    skeleton = Skeleton(build)
    names = {
        name: [name] if table is None else _their_names(name, table, leaf.shape, flax)
        for name, leaf in skeleton.shapes.items()
    }
    expected = {name for group in names.values() for name in group}
    missing = expected - tensors.keys()
    extra = {name for name in tensors.keys() - expected if not re.fullmatch(ignore, name)}
    if missing or extra:
        faults = [f"{what} {_some(found)}" for what, found in (("lack", missing), ("have extra", extra)) if found]
        raise MbrError(f"its weights {' and '.join(faults)}; they do not belong to its configuration.")

    def converted(name: str) -> jax.Array:
        theirs = {their_name: tensors[their_name] for their_name in names[name]}
        return _convert(theirs, skeleton.shapes[name], transpose=name.endswith("kernel") and not flax)

    return skeleton.filled({name: converted(name) for name in names})


def export_weights(weights: Mapping[str, np.ndarray], table: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The inverse of `import_network`, to PyTorch's names and layouts."""
    tensors = {}
    for name, weight in weights.items():
        names = _their_names(name, table, weight.shape, flax=False)
        is_stack = "blocks" in name.split(".")
        for theirs, layer in zip(names, weight if is_stack else [weight], strict=True):
            tensors[theirs] = np.ascontiguousarray(layer.T if name.endswith("kernel") else layer)
    return tensors


def _their_names(name: str, table: Mapping[str, str], shape: tuple[int, ...], flax: bool) -> list[str]:
    *layer, leaf = name.split(".")
    numbers = [int(part) for part in layer if part.isdigit()]
    theirs = table[".".join("{}" if part.isdigit() else part for part in layer)]
    if "{}" in theirs and not numbers:
        numbers = list(range(shape[0]))
    return [f"{theirs.format(number)}.{leaf if flax else TORCH_LEAVES[leaf]}" for number in numbers or [0]]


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
