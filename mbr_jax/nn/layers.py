"""Dense layers, norms and the feed-forward sublayer, as a configuration asks for them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from mbr_jax.nn.config import TransformerConfig

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
}


def matmul_precision(dtype: jax.typing.DTypeLike) -> jax.lax.Precision | None:
    """Left alone, GPUs and TPUs would round float32 operands to 10 and 7 bits of mantissa."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None


def dense(
    inputs: int, outputs: int, *, dtype: str, rngs: nnx.Rngs, bias: bool = True, result: str | None = None
) -> nnx.Linear:
    """A dense layer that multiplies in `dtype` and returns `result`, by default the same."""
    return nnx.Linear(
        inputs,
        outputs,
        use_bias=bias,
        dtype=jnp.dtype(dtype),
        param_dtype=jnp.dtype(dtype),
        precision=matmul_precision(dtype),
        preferred_element_type=jnp.dtype(result or dtype),
        rngs=rngs,
    )


def norm(config: TransformerConfig, size: int, rngs: nnx.Rngs) -> nnx.LayerNorm | nnx.RMSNorm:
    dtype, epsilon = jnp.dtype(config.dtype), config.norm_epsilon
    if config.norm == "rms":
        return nnx.RMSNorm(size, epsilon=epsilon, dtype=dtype, rngs=rngs)
    return nnx.LayerNorm(size, epsilon=epsilon, dtype=dtype, use_fast_variance=False, rngs=rngs)


class FeedForward(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        layer = functools.partial(dense, dtype=config.dtype, bias=config.use_bias, rngs=rngs)
        self.activation = config.activation
        self.up = layer(config.width, config.hidden_size)
        self.gate = layer(config.width, config.hidden_size) if config.gated else None
        self.down = layer(config.hidden_size, config.width)

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        hidden = ACTIVATIONS[self.activation](self.up(x))
        return self.down(hidden if self.gate is None else hidden * self.gate(x))
