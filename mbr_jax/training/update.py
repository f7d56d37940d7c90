"""Steps of training on a mesh of all the devices of all hosts. Axes: `S` steps, `P` passes, `B` rows."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt32

from mbr_jax.devices import Layout, compiler_options, pad_to
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Parameters, Skeleton, logical_axes
from mbr_jax.recipes import Optimization
from mbr_jax.training.optimizer import State

Batch = Any
"""A pytree of arrays with one row on each index of the first axis. A row of zeros must count for nothing."""
Sums = dict[str, Float[Array, "*S"]]
Loss = Callable[[Any, Batch, Mode], Sums]
"""Of a network on some rows. The step minimises `loss` / `terms`; `examples` is how far the data has advanced."""

CPU_PASS_TOKENS = 1024
"""Few enough for the activations to stay near the processor's cache."""
CALL_TOKENS = 16_384
"""Small steps share a call. Each call maps its scratch memory anew, which on a CPU can take a fifth of one."""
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
        self.steps_per_call = max(CALL_TOKENS // (self.passes * self.rows_per_device * length), 1)
        self._by_pass = NamedSharding(layout.split.mesh, PartitionSpec(None, None, *layout.split.spec))

        weights = {name: jax.ShapeDtypeStruct(leaf.shape, jnp.float32) for name, leaf in skeleton.shapes.items()}
        shapes = jax.eval_shape(State.of, weights)
        self._shardings = jax.tree.map_with_path(self._sharding, shapes)
        self.shapes = jax.tree.map(lambda leaf, place: leaf.update(sharding=place), shapes, self._shardings)
        self._example = example

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        steps = jax.jit(
            self._steps,
            donate_argnums=0,
            out_shardings=(self._shardings, self._layout.replicated),
            compiler_options=compiler_options(self._layout.devices[0].platform),
        )
        return steps.lower(self.shapes, *self._placed([self._example], 0)).compile()

    def begin(self, parameters: Mapping[str, Any]) -> State:
        """From weights that every host has in full."""
        placed = {
            name: _spread(np.asarray(parameters[name], np.float32), place)
            for name, place in self._shardings.parameters.items()
        }
        return jax.jit(State.of, out_shardings=self._shardings)(placed)

    def __call__(self, state: State, batches: Sequence[Batch], first_step: int) -> tuple[State, Sums]:
        """Up to `steps_per_call` steps, and the sums of each. Every host gives whole batches. `state` is used up."""
        return self.compiled(state, *self._placed(batches, first_step))

    def gathered(self, state: State) -> dict[str, np.ndarray]:
        """All the weights, on every host."""
        whole = jax.jit(_same, out_shardings=self._layout.replicated)(state.parameters)
        return {name: np.array(array.addressable_data(0)) for name, array in whole.items()}

    def _placed(self, batches: Sequence[Batch], first: int) -> tuple[tuple[Batch, UInt32[Array, "S P B"]], Array]:
        def place(*steps: np.ndarray) -> Array:
            rows = self.rows_per_device * len(self._layout)
            padded = pad_to(np.stack(steps), self.steps_per_call, self.passes * rows)
            return _spread(padded.reshape(-1, self.passes, rows, *padded.shape[2:]), self._by_pass)

        keyed = [
            (batch, np.random.SeedSequence([self._options.seed, step]).generate_state(self._rows))
            for step, batch in enumerate(batches, first)
        ]
        return jax.tree.map(place, *keyed), _spread(np.array(len(batches), np.int32), self._layout.replicated)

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

    def _steps(self, state: State, inputs: tuple[Batch, Array], count: Int[Array, ""]) -> tuple[State, Sums]:
        """One program serves every `count`, so a step's result does not depend on where the calls end."""

        @jax.jit
        def step(state: State, index: Int[Array, ""]) -> tuple[State, Sums]:
            return self._step(state, *jax.tree.map(lambda leaf: leaf[index], inputs))

        def record(index: Int[Array, ""], carry: tuple[State, Sums]) -> tuple[State, Sums]:
            state, sums = step(carry[0], index)
            return state, jax.tree.map(lambda series, value: series.at[index].set(value), carry[1], sums)

        shapes = jax.eval_shape(step, state, count)[1]
        blank = {name: jnp.zeros(self.steps_per_call, shape.dtype) for name, shape in shapes.items()}
        return jax.lax.fori_loop(0, count, record, (state, blank))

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
        gradient = optax.tree.scale(1 / sums["terms"], total)
        return state.after(gradient, options), sums | {"gradient_norm": optax.tree.norm(gradient)}


def _same(parameters: Parameters) -> Parameters:
    return parameters


def _spread(array: np.ndarray, sharding: NamedSharding) -> Array:
    """Unlike `device_put`, this does not make the hosts compare their copies."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _pass_tokens() -> int:
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats["bytes_limit"] // BYTES_PER_PASS_TOKEN if "bytes_limit" in stats else CPU_PASS_TOKENS
