"""BERTScore (Zhang et al., 2020), as the bert-score package computes it without rescaling."""

import numpy as np
from jaxtyping import Float, Int

from mbr_jax.checkpoints.bert import Bert
from mbr_jax.options import MULTILINGUAL_BERT
from mbr_jax.utilities.matching import Matching
from mbr_jax.utilities.neural import Encoding

# The package's layers, by what a copy of the model still tells: kind, depth and vocabulary size.
TUNED_LAYERS = {
    ("roberta", 6, 50_265): 5,
    ("roberta", 12, 50_265): 10,
    ("roberta", 24, 50_265): 17,
    ("xlm-roberta", 24, 250_002): 17,
    ("bert", 12, 21_128): 8,
    ("bert", 12, 32_000): 10,
}


class BertScore(Matching):
    name = "bertscore"
    default_alpha = 0.5

    @staticmethod
    def default_model(language: str) -> str:
        models = {
            "en": "FacebookAI/roberta-large",
            "zh": "google-bert/bert-base-chinese",
            "tr": "dbmdz/bert-base-turkish-cased",
        }
        return models.get(language, MULTILINGUAL_BERT)

    @classmethod
    def default_layer(cls, bert: Bert) -> int:
        shape = bert.kind, bert.config.num_layers, bert.config.vocab_size
        return TUNED_LAYERS.get(shape) or super().default_layer(bert)

    def weights_from(self, frequencies: Int[np.ndarray, " V"], total: int) -> Float[np.ndarray, " V"]:
        return np.log((total + 1) / (frequencies + 1))

    def keep(self, tokens: Int[np.ndarray, " T"], output: Float[np.ndarray, "T D"]) -> Encoding:
        """The first and last token weigh nothing, but can be matched."""
        return output, self.weights[tokens] * ((tokens != self.first_id) & (tokens != self.last_id))
