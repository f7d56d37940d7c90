"""A prepared corpus as a seqio Task, and any Task or Mixture as the trainer's data."""

import importlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import grain
import numpy as np

from mbr_jax.corpus.direction import check_direction
from mbr_jax.corpus.store import Corpus, TokenPair
from mbr_jax.errors import MbrError, located
from mbr_jax.files.bitext import Bitext, Paths
from mbr_jax.progress import logger
from mbr_jax.tokenizers.sentencepiece import VOCABULARY, SentencePiece
from mbr_jax.training.data import CorpusData
from mbr_jax.utilities.sbleu import SentenceBleu

try:
    import seqio
    import tensorflow as tf
except ImportError as error:
    raise MbrError(f"seqio tasks need the extra: pip install 'mbr-jax[seqio]' ({error}).") from error

FEATURES = ("inputs", "targets")


def register_task(
    name: str, data: str | os.PathLike[str], *, langs: str | None = None, dev: Paths | None = None
) -> str:
    """Registers the corpus as the split `train`, and `dev` as `validation`, with BLEU as the metric. Returns `name`."""
    corpus = Corpus(data).towards(langs)
    vocabulary = corpus.vocabulary
    if vocabulary.id_of("<pad>") != 0:
        raise MbrError(f"seqio takes token 0 for padding, but the vocabulary of {data} has no <pad> there.")
    splits: dict[str, Any] = {"train": corpus}
    if dev is not None:
        encoded = (vocabulary.encode(pair) for pair in Bitext(dev))
        splits["validation"] = [[[*side, vocabulary.end_id] for side in pair] for pair in encoded if all(pair)]
        with located("the dev set"):
            check_direction(splits["validation"], CorpusData(corpus).pairs(0, 0, corpus.longest), len(vocabulary))

    def bleu(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
        metric = SentenceBleu(langs=corpus.langs)
        return {"bleu": metric.corpus_score(metric.evaluate(predictions, [targets])[1])}

    # The corpus already ends each side with the end token, which is what `add_eos` declares.
    feature = seqio.Feature(seqio.SentencePieceVocabulary(str(corpus.folder / VOCABULARY)), add_eos=True)
    seqio.TaskRegistry.add(name, _PairSource(splits), dict.fromkeys(FEATURES, feature), metric_fns=[bleu])
    return name


def task_vocabulary(task: str) -> Any:
    """For gin, which cannot look into a task."""
    return seqio.get_mixture_or_task(task).output_features["targets"].vocabulary


class _PairSource(seqio.DataSource):
    """Shuffles whole splits, where tf.data would only stir a buffer."""

    def __init__(self, splits: dict[str, Sequence[TokenPair]]):
        super().__init__(splits=splits, num_input_examples={name: len(pairs) for name, pairs in splits.items()})
        self._pairs = splits

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [split]

    def get_dataset(
        self, split: str = "train", shuffle: bool = True, seed: int | None = None, shard_info: Any = None, **unused: Any
    ) -> Any:
        pairs = grain.MapDataset.source(self._pairs[split])
        if shard_info:
            pairs = pairs[shard_info.index :: shard_info.num_shards]
        seeds = np.random.default_rng(seed)

        def epoch() -> Iterator[dict[str, np.ndarray]]:
            order = pairs.shuffle(int(seeds.integers(2**31))) if shuffle else pairs
            for index in range(len(order)):
                yield {name: np.asarray(side, np.int32) for name, side in zip(FEATURES, order[index], strict=True)}

        signature = dict.fromkeys(FEATURES, tf.TensorSpec([None], tf.int32))
        return tf.data.Dataset.from_generator(epoch, output_signature=signature)


class TaskData:
    """The `train` split, whose `inputs` and `targets` must share a SentencePiece vocabulary."""

    longest: int | None = None

    def __init__(self, task: Any, module: str | None, langs: str | None):
        # TensorFlow would otherwise reserve the accelerators' memory.
        for kind in ("GPU", "TPU"):
            tf.config.set_visible_devices([], kind)
        try:
            if module:
                importlib.import_module(module)
        except ImportError as error:
            raise MbrError(f"cannot import {module} ({error}); is its folder on PYTHONPATH?") from error
        try:
            self._task = seqio.get_mixture_or_task(task) if isinstance(task, str) else task
        except ValueError as error:
            raise MbrError(f"no seqio task is registered as {task!r}; name its module with --task-module.") from error
        features = self._task.output_features
        models = {
            getattr(features[name].vocabulary, "sp_model", None) if name in features else None for name in FEATURES
        }
        if len(models) > 1 or None in models:
            raise MbrError(f"the task {self._task.name} needs inputs and targets with one SentencePiece vocabulary.")
        if "train" not in self._task.splits:
            raise MbrError(f"the task {self._task.name} has no split named train.")
        self.vocabulary, self.langs = SentencePiece(models.pop() or b""), langs
        self.identity = f"the seqio task {self._task.name}"

    def pairs(self, start: int, seed: int, length: int) -> Iterator[TokenPair]:
        """Resuming reads past the first `start` examples again."""
        examples = self._task.get_dataset(
            dict.fromkeys(FEATURES, length), split="train", shuffle=True, seed=seed, num_epochs=None
        )
        examples = examples.filter(lambda example: tf.size(example["targets"]) > 0).skip(start)
        return self._ended(examples.as_numpy_iterator(), length)

    def _ended(self, examples: Iterator[dict[str, np.ndarray]], length: int) -> Iterator[TokenPair]:
        """Translation gives each source an end token and waits for one, whether or not the task adds them."""
        end, cut = self.vocabulary.end_id, itertools.count()
        for example in examples:
            sides = [example[name][: -1 if end in example[name][-1:] else None] for name in FEATURES]
            if max(map(len, sides)) >= length - 1 and not next(cut):
                logger.warning(f"seqio cuts examples to {length} tokens, and some reach that; raise train.row_length.")
            source, target = (np.append(side[: length - 1], end) for side in sides)
            yield source, target
