"""Dense layers and the feed-forward sublayer, as a configuration asks for them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from mbr_jax.nn.config import TransformerConfig

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
}


def matmul_precision(dtype: jax.typing.DTypeLike) -> jax.lax.Precision | None:
    """Left alone, GPUs and TPUs would round float32 operands to 10 and 7 bits of mantissa."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(x: Float[Array, "... I"], kernel: Float[Array, "I O"], result: str) -> Float[Array, "... O"]:
    """Multiplies in the precision of `x`, and so does its gradient.

    JAX's own gradient would widen a bfloat16 product that has a float32 result. It also forms the kernel's
    gradient transposed, and on a CPU the copies for that cost up to a third of a training step.
    """
    return _einsum("...i,io->...o", x, kernel, result)


def _product_gradient(result: str, kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = kept
    rows, cotangent = x.reshape(-1, x.shape[-1]), cotangent.reshape(-1, cotangent.shape[-1]).astype(x.dtype)
    of_kernel = jax.lax.dot_general(rows, cotangent, (((0,), (0,)), ((), ())), matmul_precision(x.dtype), kernel.dtype)
    return _einsum("no,io->ni", cotangent, kernel, x.dtype).reshape(x.shape), of_kernel


product.defvjp(lambda x, kernel, result: (product(x, kernel, result), (x, kernel)), _product_gradient)


@jax.custom_vjp
def _biased(y: Float[Array, "... O"], bias: Float[Array, " O"]) -> Float[Array, "... O"]:
    """The bias's gradient is a product with ones: a CPU takes a sixth of a bfloat16 step to add it up otherwise."""
    return y + bias.astype(y.dtype)


def _bias_gradient(bias: Array, cotangent: Array) -> tuple[Array, Array]:
    rows = cotangent.reshape(-1, len(bias))
    ones = jax.lax.optimization_barrier(jnp.ones((2, len(rows)), rows.dtype))
    return cotangent, _einsum("kn,no->ko", ones, rows, "float32")[0].astype(bias.dtype)


_biased.defvjp(lambda y, bias: (_biased(y, bias), bias), _bias_gradient)


def _einsum(axes: str, x: Array, kernel: Array, result: jax.typing.DTypeLike) -> Array:
    precision = matmul_precision(x.dtype)
    return jnp.einsum(axes, x, kernel.astype(x.dtype), precision=precision, preferred_element_type=result)


class Dense(nnx.Module):
    """Multiplies in `dtype` and returns `result`, by default the same."""

    def __init__(
        self, inputs: int, outputs: int, *, dtype: str, rngs: nnx.Rngs, bias: bool = True, result: str | None = None
    ):
        self.dtype, self.result = dtype, result or dtype
        self.kernel = nnx.Param(jax.random.normal(rngs.params(), (inputs, outputs), dtype) * inputs**-0.5)
        self.bias = nnx.Param(jnp.zeros(outputs, dtype)) if bias else None

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        y = product(x.astype(self.dtype), self.kernel[...], self.result)
        return y if self.bias is None else _biased(y, self.bias[...])


class Bias(nnx.Module):
    def __init__(self, size: int):
        self.bias = nnx.Param(jnp.zeros(size, jnp.float32))

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        return x + self.bias[...]


class FeedForward(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        layer = functools.partial(Dense, dtype=config.dtype, bias=config.use_bias, rngs=rngs)
        self.activation = config.activation
        self.up = layer(config.width, config.hidden_size)
        self.gate = layer(config.width, config.hidden_size) if config.gated else None
        self.down = layer(config.hidden_size, config.width)

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        hidden = ACTIVATIONS[self.activation](self.up(x))
        return self.down(hidden if self.gate is None else hidden * self.gate(x))
