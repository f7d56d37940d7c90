"""The devices, and how arrays and networks are laid over them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, Self, SupportsInt, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from mbr_jax.options import PRECISIONS, check_choice
from mbr_jax.recipes import Hosts

Module = TypeVar("Module")


@dataclasses.dataclass(frozen=True)
class Layout:
    """Devices that share work by rows: those of this host, or in training those of all hosts."""

    devices: tuple[jax.Device, ...]

    @classmethod
    def local(cls, count: int | None = None) -> Self:
        return cls(tuple(jax.local_devices()[:count]))

    def __len__(self) -> int:
        return len(self.devices)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @functools.cached_property
    def split(self) -> NamedSharding:
        """Cuts an array's first axis into one piece per device."""
        mesh = Mesh(np.array(self.devices), ("rows",), axis_types=(AxisType.Auto,))
        return NamedSharding(mesh, PartitionSpec("rows"))

    @functools.cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.split.mesh, PartitionSpec())


def flatten(module: Module) -> Callable[[], Module]:
    """A pytree of the module's weights that is cheap to pass to a jitted function. Calling it gives the module."""
    leaves, structure = jax.tree.flatten(module)
    return jax.tree_util.Partial(_rebuilder(structure), leaves)


@functools.cache
def _rebuilder(structure: Any) -> Callable[[list[jax.Array]], Any]:
    """One function for all modules of a structure, so that they share compilations."""
    return lambda leaves: jax.tree.unflatten(structure, leaves)


class Placed(Generic[Module]):
    """A network, and its copies on the devices that have asked for it."""

    def __init__(self, module: Module):
        self._flat = flatten(module)
        self._copies: dict[Sharding | jax.Device, Callable[[], Module]] = {}

    def on(self, place: Sharding | jax.Device) -> Callable[[], Module]:
        if place not in self._copies:
            self._copies[place] = jax.device_put(self._flat, place)
        return self._copies[place]


def join_hosts(hosts: Hosts) -> None:
    """Waits for the other processes of a job. It must come before any other use of JAX."""
    if hosts.distributed or hosts.coordinator:
        # It would swallow SIGTERM.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            hosts.coordinator,
            hosts.num_processes,
            hosts.process_id,
            cluster_detection_method=None if hosts.distributed else "deactivate",
        )


def compiler_options(platform: str) -> dict[str, Any]:
    """Unless told, XLA uses half the width of a CPU's AVX-512 registers."""
    return {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else {}


def resolve_precision(precision: str | None) -> str:
    """By default float32 on CPU and bfloat16 on accelerators."""
    if precision is None:
        return "float32" if Layout.local().on_cpu else "bfloat16"
    check_choice("precision", precision, PRECISIONS)
    return precision


def round_up(size: SupportsInt, *, smallest: int = 1, steps: int = 1) -> int:
    """The next size on a ladder with `steps` rungs per doubling, all multiples of `smallest`.

    Every new shape costs a compilation, so sizes that depend on the data are rounded this way.
    """
    octave = 1 << max(int(size) - 1, 1).bit_length() - 1
    rung = max(octave // steps, smallest)
    return max(-(-int(size) // rung), 1) * rung


def pad_to(array: np.ndarray, *shape: int, value: int = 0) -> np.ndarray:
    """Extends the leading axes of `array` to `shape`."""
    padded = np.full((*shape, *array.shape[len(shape) :]), value, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
