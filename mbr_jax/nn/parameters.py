"""A network's weights by name, such as `blocks.0.attention.query.kernel`, and the meaning of their axes."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import jax
from flax import nnx

Network = TypeVar("Network", bound=nnx.Module)
Parameters = dict[str, jax.Array]

# The names are those that t5x's partitioning rules know.
AXES = {
    **dict.fromkeys(("query", "key", "value"), ("embed", "joined_kv")),
    **dict.fromkeys(("up", "gate"), ("embed", "mlp")),
    "out": ("joined_kv", "embed"),
    "down": ("mlp", "embed"),
    "tokens": ("vocab", "embed"),
    "output": ("embed", "vocab"),
}


class Skeleton(Generic[Network]):
    """A network without its weights."""

    def __init__(self, build: Callable[[nnx.Rngs], Network]):
        network = jax.eval_shape(lambda: build(nnx.Rngs(0)))
        self._graph = nnx.graphdef(network)
        self._state = nnx.state(network)
        self.shapes: dict[str, Any] = parameters_of(network)

    def filled(self, parameters: Mapping[str, Any]) -> Network:
        """A layer rounds its weights to its own precision, so float32 ones serve a bfloat16 network too."""
        state = nnx.map_state(lambda path, variable: variable.replace(parameters[_name(path)]), self._state)
        return nnx.merge(self._graph, state)

    def rounded(self, parameters: Mapping[str, Any]) -> Network:
        """For inference, with each weight in the network's own precision."""
        return self.filled(
            {name: parameters[name].astype(leaf.dtype, copy=False) for name, leaf in self.shapes.items()}
        )


def parameters_of(network: nnx.Module) -> Parameters:
    return {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(network))}


def logical_axes(name: str, rank: int) -> tuple[str, ...]:
    layer, leaf = name.split(".")[-2:]
    axes = AXES.get(layer, ("stack", "embed"))[-1 if leaf in ("bias", "scale") else 0 :]
    return ("layers",) * (rank - len(axes)) + axes


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
