"""A teacher's scores for distillation, kept in the work folder so that a run that resumes has them."""

import json
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from mbr_jax.checkpoints.bleurt import BleurtCheckpoint
from mbr_jax.errors import MbrError, parsing
from mbr_jax.files.output import replacing
from mbr_jax.nn.parameters import parameters_of
from mbr_jax.progress import progress_bar
from mbr_jax.ratings import Rating, pairs_of
from mbr_jax.training.metric import outputs_of
from mbr_jax.training.workdir import digest
from mbr_jax.utilities.bleurt import Bleurt

CHUNK = 8192


class Teacher:
    def __init__(self, checkpoint: BleurtCheckpoint):
        self._utility = Bleurt(checkpoint, "the teacher")
        # The same in either precision, so that a run can resume on another device.
        weights = {name: np.asarray(w).astype(jnp.bfloat16) for name, w in parameters_of(checkpoint.network).items()}
        files = {
            name: np.frombuffer(f.read_bytes(), np.uint8) for name, f in checkpoint.settings.tokenizer_files.items()
        }
        settings = self._utility.config.activation, self._utility.max_length
        self.identity = "{} with {} and {} tokens".format(digest(weights | files), *settings)

    def labelled(self, pairs: Sequence[Rating], folder: Path) -> list[Rating]:
        """Each of `pairs` has one reference. A file is named after the teacher and the texts that it scores."""
        folder.mkdir(parents=True, exist_ok=True)
        scores: list[float] = []
        with progress_bar(len(pairs), "pairs", at_once=True) as bar:
            for start in range(0, len(pairs), CHUNK):
                chunk = list(pairs_of(pairs[start : start + CHUNK]))
                path = folder / f"{digest(json.dumps([self.identity, chunk]))}.npy"
                if not path.exists():
                    outputs = outputs_of(self._utility, chunk, bar.update)[:, 0]
                    if not np.isfinite(outputs).all():
                        raise MbrError("the teacher gave a score that is not finite; its weights are damaged.")
                    with replacing(path) as file:
                        np.save(file, outputs)
                with parsing(str(path)):
                    scores += np.load(path, allow_pickle=False).reshape(len(chunk)).tolist()
                bar.update(len(scores) - bar.n)
        return [pair._replace(score=score) for pair, score in zip(pairs, scores, strict=True)]
