"""The probabilities that a reference entails a candidate, contradicts it or does neither, by an MNLI model."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from mbr_jax.checkpoints.classifier import ClassifierCheckpoint
from mbr_jax.devices import Layout, Placed
from mbr_jax.errors import MbrError
from mbr_jax.matrix.pairs import score_pairs
from mbr_jax.nn.classifier import Classifier
from mbr_jax.progress import progress_bar
from mbr_jax.utilities.bleurt import Bleurt
from mbr_jax.utilities.neural import Pairs

CLASSES = ("entail", "contradict", "neutral")


def class_order(names: Sequence[str]) -> list[int]:
    """The place of each of `CLASSES` among a model's outputs. Models differ in this, so it is never guessed."""
    places = [place for stem in CLASSES for place, name in enumerate(names) if name.lower().startswith(stem)]
    if len(names) != len(CLASSES) or [names[place].lower()[0] for place in places] != [stem[0] for stem in CLASSES]:
        raise MbrError(
            f"its classes are {', '.join(names) or 'not named'}; id2label in config.json must name entailment, "
            "contradiction and neutral, as that of facebook/bart-large-mnli does."
        )
    return places


class Entailment(Bleurt):
    """It frames and cuts a pair as BLEURT does, with the reference first, which makes that the premise."""

    name = "entailment"
    output_shape = (len(CLASSES),)

    def __init__(self, checkpoint: ClassifierCheckpoint, order: list[int], origin: str):
        self.origin, self._order = origin, order
        self.config = config = checkpoint.network.config
        self.network = Placed(checkpoint.network)
        self.tokenizer, self.marks, self.max_length = checkpoint.tokenizer, checkpoint.marks, config.max_positions
        self.flops_per_token = config.flops_per_token * (2 if config.num_decoder_layers else 1)

    @staticmethod
    @jax.jit
    def forward(network: Callable[[], Classifier], *inputs: Array) -> Float[Array, "P 3"]:
        return jax.nn.softmax(network()(*inputs))

    def __call__(
        self, references: Sequence[str], candidates: Sequence[str], layout: Layout
    ) -> tuple[Float[np.ndarray, "P 3"], Bool[np.ndarray, " P"]]:
        """In the order of `CLASSES`; and whether each pair was cut."""
        texts, numbers = self.prepare([*references, *candidates]), np.arange(len(references))
        pairs = Pairs(numbers + len(references), numbers, numbers)
        with progress_bar(len(references), "entailments") as bar:
            probabilities, cut = score_pairs(self, texts, pairs, layout, None, bar.update)
        return probabilities[:, self._order], cut
