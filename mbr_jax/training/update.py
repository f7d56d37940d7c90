"""One step of training on a mesh of all the devices of all hosts. Axes: `P` passes, `B` rows, `T` tokens."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, UInt32

from mbr_jax.devices import Layout, compiler_options, pad_to
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Parameters, Skeleton, logical_axes
from mbr_jax.recipes import Optimization
from mbr_jax.training.optimizer import State

Batch = Any
"""A pytree of arrays with one row on each index of the first axis. A row of zeros must count for nothing."""
Sums = dict[str, Float[Array, ""]]
Loss = Callable[[Any, Batch, Mode], Sums]
"""Of a network on some rows. The step minimises `loss` / `tokens`; `examples` is how far the data has advanced."""

CPU_PASS_TOKENS = 1024
"""Few enough for the activations to stay near the processor's cache."""
BYTES_PER_PASS_TOKEN = 2**22
"""An accelerator's memory for each token of a pass: about three times what transformer-big keeps."""


class Updater:
    def __init__(self, skeleton: Skeleton, loss: Loss, options: Optimization, example: Batch, layout: Layout):
        """`example` gives the shapes of a batch."""
        self._skeleton, self._loss, self._options, self._layout = skeleton, loss, options, layout
        self._rows = len(jax.tree.leaves(example)[0])
        length = max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(example))
        most = max((options.pass_tokens or _pass_tokens()) // length, 1)
        self.passes = -(-self._rows // (most * len(layout)))
        self.rows_per_device = -(-self._rows // (self.passes * len(layout)))
        self._by_pass = NamedSharding(layout.split.mesh, PartitionSpec(None, *layout.split.spec))

        weights = {name: jax.ShapeDtypeStruct(leaf.shape, jnp.float32) for name, leaf in skeleton.shapes.items()}
        shapes = jax.eval_shape(State.of, weights)
        self._shardings = jax.tree.map_with_path(self._sharding, shapes)
        self.shapes = jax.tree.map(lambda leaf, place: leaf.update(sharding=place), shapes, self._shardings)
        self._example = example

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        step = jax.jit(
            self._step,
            donate_argnums=0,
            out_shardings=(self._shardings, self._layout.replicated),
            compiler_options=compiler_options(self._layout.devices[0].platform),
        )
        return step.lower(self.shapes, *self._placed(self._example, 0)).compile()

    def begin(self, parameters: Mapping[str, Any]) -> State:
        """From weights that every host has in full."""
        placed = {
            name: _spread(np.asarray(parameters[name], np.float32), place)
            for name, place in self._shardings.parameters.items()
        }
        return jax.jit(State.of, out_shardings=self._shardings)(placed)

    def __call__(self, state: State, batch: Batch, step: int) -> tuple[State, Sums]:
        """Every host gives the whole batch. `state` is used up."""
        return self.compiled(state, *self._placed(batch, step))

    def gathered(self, state: State) -> dict[str, np.ndarray]:
        """All the weights, on every host."""
        whole = jax.jit(_same, out_shardings=self._layout.replicated)(state.parameters)
        return {name: np.array(array.addressable_data(0)) for name, array in whole.items()}

    def _placed(self, batch: Batch, step: int) -> tuple[Batch, UInt32[Array, "P B"]]:
        def place(rows: np.ndarray) -> Array:
            padded = pad_to(rows, self.passes * self.rows_per_device * len(self._layout))
            return _spread(padded.reshape(self.passes, -1, *rows.shape[1:]), self._by_pass)

        keys = np.random.SeedSequence([self._options.seed, step]).generate_state(self._rows)
        return jax.tree.map(place, (batch, keys))

    def _sharding(self, path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> NamedSharding:
        """An optimiser's moments lie as their weights do: split on the model's width, or else on another axis."""
        if not self._options.shard_parameters or leaf.ndim < 2:
            return self._layout.replicated
        names = logical_axes(path[-1].key, leaf.ndim)
        even = [
            axis for axis, name in enumerate(names) if name != "layers" and not leaf.shape[axis] % len(self._layout)
        ]
        if not even:
            return self._layout.replicated
        axis = max(even, key=lambda axis: names[axis] == "embed")
        return NamedSharding(self._layout.split.mesh, PartitionSpec(*[None] * axis, *self._layout.split.spec))

    def _step(self, state: State, batch: Batch, keys: UInt32[Array, "P B"]) -> tuple[State, Sums]:
        options = self._options

        def loss(parameters: Parameters, rows: Batch, keys: UInt32[Array, " B"]) -> tuple[Array, Sums]:
            mode = Mode(keys=keys, dropout=options.dropout, remat=options.remat, rows=self._layout.split)
            sums = self._loss(self._skeleton.filled(parameters), rows, mode)
            return sums["loss"], sums

        def accumulate(total: Parameters, rows: tuple[Batch, Array]) -> tuple[Parameters, Sums]:
            gradient, sums = jax.grad(loss, has_aux=True)(state.parameters, *rows)
            total = optax.tree.add(total, gradient)
            return jax.lax.with_sharding_constraint(total, self._shardings.parameters), sums

        total, sums = jax.lax.scan(accumulate, optax.tree.zeros_like(state.parameters), (batch, keys))
        sums = jax.tree.map(jnp.sum, sums)
        gradient = optax.tree.scale(1 / sums["tokens"], total)
        return state.after(gradient, options), sums | {"gradient_norm": optax.tree.norm(gradient)}


def _same(parameters: Parameters) -> Parameters:
    return parameters


def _spread(array: np.ndarray, sharding: NamedSharding) -> Array:
    """Unlike `device_put`, this does not make the hosts compare their copies."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _pass_tokens() -> int:
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats["bytes_limit"] // BYTES_PER_PASS_TOKEN if "bytes_limit" in stats else CPU_PASS_TOKENS
