"""Training a translation model, as a job for the loop."""

import dataclasses
import functools
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from mbr_jax.checkpoints.base import TranslationCheckpoint
from mbr_jax.checkpoints.native import START_ID, save_native
from mbr_jax.devices import Layout, resolve_precision, round_up
from mbr_jax.errors import MbrError, located
from mbr_jax.files.bitext import Pair
from mbr_jax.generation.model import TranslationModel
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Skeleton, parameters_of
from mbr_jax.nn.rows import Rows
from mbr_jax.recipes import Architecture, Preparation, Training
from mbr_jax.training.data import Data
from mbr_jax.training.dev_set import DevSet
from mbr_jax.training.likelihood import Pairs, translation_loss
from mbr_jax.training.loop import Weights
from mbr_jax.training.packing import packed
from mbr_jax.training.update import Sums
from mbr_jax.training.workdir import digest

DEFAULT_ROW_LENGTH = 256


class TranslationJob:
    """Without `data` it can only be measured, not run."""

    def __init__(
        self,
        options: Training,
        architecture: Architecture | None,
        data: Data | None,
        dev: Sequence[Pair] | None = None,
        init: TranslationCheckpoint | None = None,
    ):
        self._options, self._data, self._init = options, data, init
        self.length = _row_length(options, data)
        self.rows = -(-options.batch_tokens // self.length)
        self.example = Pairs(*[Rows(*np.zeros((3, self.rows, self.length), np.int32))] * 2)

        config = _config(architecture, data, init)
        self.config = dataclasses.replace(config, dtype="float32", max_positions=max(config.max_positions, self.length))
        running = dataclasses.replace(self.config, dtype=resolve_precision(options.precision))
        self.skeleton = Skeleton(functools.partial(EncoderDecoder, running))
        self.precision = running.dtype

        self._dev = None
        if dev is not None and data is not None:
            with located("the dev set"):
                self._dev = DevSet(dev, data, self.config.max_positions, options.dev_tokenize)
        self.identity = options.identity | self.config.settings | {"row_length": self.length}
        self.identity["init"] = init and digest(parameters_of(init.network))
        self.identity["dev"] = self._dev and self._dev.identity
        if data is not None:
            self.identity |= {"data": data.identity, "langs": data.langs, "vocabulary": data.vocabulary.digest[:12]}

    @property
    def data(self) -> Data:
        assert self._data is not None
        return self._data

    def initial(self) -> Weights:
        with jax.default_device(jax.local_devices()[0]):
            network = self._init.network if self._init else EncoderDecoder(self.config, nnx.Rngs(self._options.seed))
        return jax.device_get(parameters_of(network))

    def batches(self, start: int) -> Generator[Pairs, None, None]:
        return packed(self.data.pairs(start, self._options.seed, self.length), self.rows, self.length)

    def loss(self, network: EncoderDecoder, batch: Pairs, mode: Mode) -> Sums:
        return translation_loss(network, batch, mode, smoothing=self._options.label_smoothing)

    def evaluate(self, weights: Weights) -> dict[str, float]:
        if self._dev is None:
            return {}
        vocabulary = self.data.vocabulary
        checkpoint = TranslationCheckpoint(
            network=self.skeleton.rounded(weights), tokenizer=vocabulary, start_id=START_ID, end_id=vocabulary.end_id
        )
        return self._dev.scores(TranslationModel(checkpoint, "the model"), self._options.dev_beam_size, Layout.local())

    def merit(self, scores: dict[str, float]) -> float:
        return scores["bleu"] if self._options.pick_by == "bleu" else -scores["loss"]

    def export(self, weights: Weights, folder: Path, notes: dict[str, Any]) -> None:
        save_native(folder, self.config, self.data.vocabulary, self.data.langs, weights, notes)


def _row_length(options: Training, data: Data | None) -> int:
    longest = data and data.longest
    if longest and options.row_length and longest > options.row_length:
        raise MbrError(
            f"the corpus has a sentence of {longest} tokens with its end token, but row_length is "
            f"{options.row_length}; raise it, or prepare the corpus with a lower --max-tokens."
        )
    return options.row_length or (round_up(longest, smallest=64, steps=2) if longest else DEFAULT_ROW_LENGTH)


def _config(
    architecture: Architecture | None, data: Data | None, init: TranslationCheckpoint | None
) -> TransformerConfig:
    if init is not None:
        config = init.network.config
        if data is not None:
            init.check_vocabulary(data.vocabulary)
        if architecture is not None:
            wanted = TransformerConfig.of(architecture, config.vocab_size).settings
            if other := [name for name in wanted if wanted[name] != config.settings[name] and name != "max_positions"]:
                raise MbrError(f"the model to start from has another {other[0]} than the network settings; drop them.")
        return config
    architecture = architecture or Architecture()
    size = len(data.vocabulary) if data else architecture.vocab_size or Preparation.vocab_size
    return TransformerConfig.of(architecture, size)
