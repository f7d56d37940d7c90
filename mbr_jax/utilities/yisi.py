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
    def default_model(language: str) -> str:
        return "google-bert/bert-base-cased" if language == "en" else MULTILINGUAL_BERT

    def weights_from(self, frequencies: Int[np.ndarray, " V"], total: int) -> Float[np.ndarray, " V"]:
        """A token that the corpus lacks counts as its lower case."""
        ids, counts = self.bert.tokenizer.vocabulary(), frequencies.copy()
        for piece, token in ids.items():
            # RoBERTa spells a space with a capital.
            lower = ids.get("Ġ".join(part.lower() for part in piece.split("Ġ")))
            if lower is not None and max(token, lower) < len(counts) and not counts[token]:
                counts[token] = frequencies[lower]
        return np.log2(1 + (total + 1) / (counts + 1))

    def keep(self, tokens: Int[np.ndarray, " T"], output: Float[np.ndarray, "T D"]) -> Encoding:
        return output[1:-1], self.weights[tokens[1:-1]]
