"""Training under t5x itself, wherever it can be imported."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mbr_jax
from tests.helpers import ROOT
from tests.number_words import SHAPE, sentences

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("t5x"), reason="needs t5x; see docs/t5x.md")

STOCK_T5 = """
from __gin__ import dynamic_registration
from t5x import utils
from t5x.examples.t5 import network

include 't5x/examples/t5/t5_1_1/tiny.gin'
include 'gin/t5x/corpus.gin'

DROPOUT_RATE = 0.0
utils.create_learning_rate_scheduler.warmup_steps = 1000
network.T5Config:
  vocab_size = 384
  dtype = 'float32'
  emb_dim = 32
  head_dim = 8
  mlp_dim = 64
  num_encoder_layers = 1
  num_decoder_layers = 1
"""


@pytest.fixture
def t5x_train(corpus, dev, tmp_path):
    def train(config, bindings, devices=1):
        bindings |= {"DATA": str(corpus.folder), "DEV": str(dev), "MODEL_DIR": str(tmp_path / "run")}
        bindings |= {"TRAIN_STEPS": 1000, "BATCH_SIZE": 16, "TASK_FEATURE_LENGTHS": {"inputs": 16, "targets": 16}}
        home = Path(importlib.util.find_spec("t5x").origin).parent.parent
        command = [sys.executable, "-m", "t5x.train", f"--gin_search_paths={ROOT},{home}", f"--gin_file={config}"]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "NO_GCE_CHECK": "true", "JAX_NUM_CPU_DEVICES": str(devices)}
        overrides = [f"--gin.{name}={value!r}" for name, value in bindings.items()]
        subprocess.run(command + overrides, env=environment, check=True, timeout=900)
        return tmp_path / "run"

    return train


def accuracy(model):
    sources, references = zip(*sentences(30, seed=2), strict=True)
    return np.mean(np.array([choice.text for choice in mbr_jax.translate(model, sources, num_samples=8)]) == references)


@pytest.mark.parametrize(("use_orbax", "devices"), [(False, 1), (True, 2)])
def test_t5x_trains_our_network_and_its_checkpoint_translates(use_orbax, devices, t5x_train):
    bindings = {f"recipes.Architecture.{name}": value for name, value in SHAPE.items()}
    bindings |= {"train.use_orbax": use_orbax, "LEARNING_RATE": 0.01}
    bindings["partitioning.PjitPartitioner.num_partitions"] = devices
    folder = t5x_train("configs/t5x/small.gin", bindings, devices)
    assert (folder / "checkpoint_1000/state").is_dir() == use_orbax
    assert accuracy(mbr_jax.load_model(folder, langs="en-de")) >= 0.8


def test_t5x_trains_its_own_t5_on_our_task_and_its_checkpoint_translates(t5x_train, corpus, tmp_path):
    (tmp_path / "stock.gin").write_text(STOCK_T5)
    assert accuracy(mbr_jax.load_model(t5x_train(tmp_path / "stock.gin", {}), vocabulary=corpus.folder)) >= 0.8
