"""YiSi-1 (Lo, 2019) without semantic roles, on the subwords of the encoders that Freitag et al. (2022) name."""

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.options import MULTILINGUAL_BERT
from mbr_jax.utilities.matching import Matching
from mbr_jax.utilities.neural import Encoding


class Yisi(Matching):
    name = "yisi"
    default_alpha = 0.7

    @staticmethod
    def default_model(language: str | None) -> str:
        return "google-bert/bert-base-cased" if language == "en" else MULTILINGUAL_BERT

    def weights_from(self, frequencies: Int[np.ndarray, " V"], total: int) -> Float[np.ndarray, " V"]:
        """A token that the corpus lacks counts as its lower case."""
        tokenizer, counts = self.bert.tokenizer, frequencies.copy()
        for token in np.flatnonzero(frequencies[: len(tokenizer)] == 0).tolist():
            # RoBERTa spells a space with a capital.
            lower = tokenizer.id_of("Ġ".join(part.lower() for part in tokenizer._model.id_to_token(token).split("Ġ")))
            counts[token] = 0 if lower is None else frequencies[lower]
        return np.log2(1 + (total + 1) / (counts + 1))

    def keep(self, tokens: Int[np.ndarray, " T"], output: Float[np.ndarray, "U D"]) -> Encoding:
        return output[1 : len(tokens) - 1], self.weights[tokens[1:-1]]
