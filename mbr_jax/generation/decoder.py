"""The jitted pieces of the decoder, and their buffers, on one device."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mbr_jax.devices import Placed, compiler_options, flatten
from mbr_jax.generation.choosers import Chooser, Chosen
from mbr_jax.nn.block import Block
from mbr_jax.nn.cache import Cache, LayerCache
from mbr_jax.nn.encoder_decoder import EncoderDecoder, Step, step_block

Network = Callable[[], EncoderDecoder]


@functools.partial(jax.jit, static_argnames="num_slots", keep_unused=True)
def _new_cache(network: Network, num_slots: int) -> Cache:
    return network().new_cache(num_slots)


@functools.partial(jax.jit, donate_argnames="cache")
def _read_sources(network: Network, cache: Cache, *sources: Array) -> Cache:
    return network().read_sources(cache, *sources)


@jax.jit
def _begin(network: Network, step: Step) -> tuple[Array, Array]:
    return network().begin_step(step)


def _layer(
    block: Callable[[], Block], cache: LayerCache, x: Array, step: Step, bias: Array
) -> tuple[LayerCache, Array]:
    return step_block(block(), cache, x, step, bias)


def _choose(network: Network, x: Array, scratch: Array, chooser: Chooser, *arguments: Array) -> tuple[Array, Chosen]:
    """The logits are written over `scratch`: on CPU, fresh memory of that size costs half a step in page faults."""
    logits = network().logits(x[:, 0])
    return logits, chooser(logits, *arguments)


@functools.cache
def _jitted(platform: str) -> tuple[Callable[..., tuple[LayerCache, Array]], Callable[..., tuple[Array, Chosen]]]:
    """`_layer` and `_choose`."""
    jit = functools.partial(jax.jit, compiler_options=compiler_options(platform))
    return (
        jit(_layer, donate_argnames=("cache", "x")),
        jit(_choose, static_argnames="chooser", donate_argnames="scratch", keep_unused=True),
    )


class Decoder:
    """All layers run one compiled program, so compiling costs the same at any depth."""

    def __init__(self, network: Placed[EncoderDecoder], device: jax.Device, num_slots: int):
        self.device, self.num_slots = device, num_slots
        self._network = network.on(device)
        module = self._network()
        self._blocks = [flatten(block) for block in module.blocks]
        self._vocab_size = module.config.decoder.vocab_size
        self._cache = _new_cache(self._network, num_slots)
        self._scratch: dict[int, Float[Array, "B V"]] = {}

    def read_sources(
        self, sources: Int[np.ndarray, "B U"], lengths: Int[np.ndarray, " B"], slots: Int[np.ndarray, "B U"]
    ) -> None:
        self._cache = _read_sources(self._network, self._cache, sources, lengths, slots)

    def read(self, step: Step) -> Float[Array, "B 1 D"]:
        """Stores the keys and values of the step's tokens, and returns the last layer's output."""
        layer, _ = _jitted(self.device.platform)
        step = jax.device_put(step, self.device)
        x, bias = _begin(self._network, step)
        for index, block in enumerate(self._blocks):
            self._cache[index], x = layer(block, self._cache[index], x, step, bias)
        return x

    def step(self, step: Step, chooser: Chooser, *arguments: np.ndarray | Array) -> Chosen:
        _, choose = _jitted(self.device.platform)
        x = self.read(step)
        size = len(x)
        if size not in self._scratch:
            self._scratch[size] = jnp.zeros((size, self._vocab_size), jnp.float32, device=self.device)
        self._scratch[size], chosen = choose(self._network, x, self._scratch[size], chooser, *arguments)
        return chosen
