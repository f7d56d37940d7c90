"""The few batch shapes in which the decoder runs."""

import dataclasses
import functools

import jax

from mbr_jax.devices import round_up


@dataclasses.dataclass(frozen=True)
class Shapes:
    batch_size: int
    """The most prefixes in one step."""
    smallest: int
    growth: int
    """Steps have `smallest` rows, or `growth` times as many as the size before."""
    overhead: int
    """What a step costs whatever its size, mostly to read the weights, counted in rows."""
    band: int
    span: int
    """One turn of self-attention reads `span` slots for each of `band` rows."""
    source_tokens: int
    """Tokens in one call of the encoder."""

    @functools.cached_property
    def sizes(self) -> list[int]:
        largest = max(round_up(self.batch_size), self.smallest)
        return sorted({min(self.smallest * self.growth**power, largest) for power in range(largest.bit_length())})

    def size_for(self, rows: int) -> int:
        """The step that gets through `rows` fastest. It may leave some of them for the next."""
        return max(self.sizes, key=lambda size: min(rows, size) / (size + self.overhead))


CPU = Shapes(batch_size=512, smallest=8, growth=2, overhead=32, band=64, span=8, source_tokens=128)
ACCELERATOR = Shapes(batch_size=4096, smallest=64, growth=8, overhead=1024, band=1024, span=32, source_tokens=4096)


def shapes_for(device: jax.Device, batch_size: int | None) -> Shapes:
    shapes = CPU if device.platform == "cpu" else ACCELERATOR
    return dataclasses.replace(shapes, batch_size=batch_size or shapes.batch_size)
