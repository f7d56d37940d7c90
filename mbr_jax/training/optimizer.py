"""AdamW with a warm-up, as in Vaswani et al. (2017)."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from mbr_jax.nn.parameters import Parameters
from mbr_jax.recipes import Optimization

UNDECAYED = ("bias", "scale")


def learning_rate(done: Int[Array, ""] | int, options: Optimization) -> Float[Array, ""]:
    """For the step that follows `done` others."""
    step, warmup = jnp.float32(done + 1), max(options.warmup_steps, 1)
    decay = {
        "inverse-sqrt": jnp.sqrt(warmup / step),
        "linear": (options.steps + 1 - step) / max(options.steps + 1 - warmup, 1),
        "constant": 1.0,
    }[options.schedule]
    return options.learning_rate * jnp.minimum(step / warmup, decay)


def adamw(options: Optimization) -> optax.GradientTransformation:
    def decayed(parameters: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: not path[-1].key.endswith(UNDECAYED), parameters)

    rate, (decay, epsilon) = functools.partial(learning_rate, options=options), options.adam
    return optax.chain(
        optax.clip_by_global_norm(options.clip_norm) if options.clip_norm else optax.identity(),
        optax.adamw(rate, b2=decay, eps=epsilon, weight_decay=options.weight_decay, mask=decayed),
    )


class State(NamedTuple):
    """What a checkpoint holds. The names are ours, so they do not change with the way that optax nests its own."""

    step: Int[Array, ""]
    parameters: Parameters
    mean: Parameters
    variance: Parameters

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        return cls(jnp.int32(0), parameters, optax.tree.zeros_like(parameters), optax.tree.zeros_like(parameters))

    def after(self, gradient: Parameters, options: Optimization) -> "State":
        optimizer = adamw(options)
        moments = optax.tree.set(optimizer.init(self.parameters), count=self.step, mu=self.mean, nu=self.variance)
        changes, moments = optimizer.update(gradient, moments, self.parameters)
        parameters = optax.apply_updates(self.parameters, changes)
        return State(self.step + 1, parameters, optax.tree.get(moments, "mu"), optax.tree.get(moments, "nu"))
