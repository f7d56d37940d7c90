"""T5X checkpoints, and what t5x asks of the adapter. None of this needs t5x."""

import json
import shutil
import types

import jax
import numpy as np
import pytest
import tensorstore
from flax import serialization, traverse_util

import mbr_jax
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.checkpoints.t5x import stock_t5
from mbr_jax.checkpoints.t5x_storage import read_t5x
from mbr_jax.integrations.t5x_adapter import Transformer
from mbr_jax.nn.rows import Rows
from tests.helpers import forced_log_probs, weights_of
from tests.number_words import NETWORK

FORMATS = ("legacy", "orbax")
PAIRS = [("one two three", "eins zwei drei"), ("nine four", "neun vier")]


@pytest.mark.parametrize("form", FORMATS)
def test_stock_t5_gives_the_logits_of_t5x(form, shared):
    fixture = shared / "fixtures/t5x_tiny"
    network = stock_t5(read_t5x(find_folder(fixture / form / "checkpoint_200")), "float32")
    examples = json.loads((fixture / "expected.json").read_text("utf-8"))["examples"]

    def rows(key):
        lengths = np.array([len(example[key]) for example in examples])
        tokens = [np.pad(example[key], (0, lengths.max() - len(example[key]))) for example in examples]
        return Rows.padded(np.array(tokens), lengths)

    logits = jax.jit(network.__call__)(rows("input_ids"), rows("decoder_input_ids"))
    for ours, example in zip(np.asarray(logits), examples, strict=True):
        np.testing.assert_allclose(ours[: len(example["logits"])], example["logits"], atol=1e-4)


@pytest.mark.parametrize("form", FORMATS)
def test_a_checkpoint_without_its_vocabulary_or_with_another_is_refused(form, shared, corpus):
    folder = shared / "fixtures/t5x_tiny" / form
    with pytest.raises(mbr_jax.MbrError, match="--vocabulary"):
        mbr_jax.load_model(folder)
    with pytest.raises(mbr_jax.MbrError, match="48"):
        mbr_jax.load_model(folder, vocabulary=corpus.folder)


@pytest.fixture
def adapter(corpus, tmp_path):
    vocabulary = types.SimpleNamespace(sp_model=corpus.vocabulary.model)
    return Transformer(NETWORK, vocabulary, tmp_path, langs="en-de", precision="float32")


@pytest.fixture
def variables(trained):
    return {"params": traverse_util.unflatten_dict(weights_of(trained), sep=".")}


def test_every_parameter_has_logical_axes_that_t5x_knows(adapter):
    made = jax.eval_shape(adapter.init, jax.random.PRNGKey(0), *np.ones((3, 2, 8), np.float32))
    weights, axes = (traverse_util.flatten_dict(made[part], sep="/") for part in ("params", "params_axes"))
    assert {f"{name}_axes": weight.ndim for name, weight in weights.items()} == {
        name: len(metadata.names) for name, metadata in axes.items()
    }
    assert axes["encoder/blocks/feed_forward/up/kernel_axes"].names == ("layers", "embed", "mlp")
    assert {name for each in axes.values() for name in each.names} == {"layers", "embed", "mlp", "joined_kv", "vocab"}


def test_padded_and_packed_batches_give_the_logits_of_the_loaded_model(adapter, variables, trained, corpus):
    sources, targets = ([[*ids, 1] for ids in corpus.vocabulary.encode(side)] for side in zip(*PAIRS, strict=True))
    model = mbr_jax.load_model(trained, precision="float32")
    expected = np.concatenate([forced_log_probs(model, s, [t])[0] for s, t in zip(sources, targets, strict=True)])
    features = sources, [[0, *target[:-1]] for target in targets], targets

    def batch(*rows):
        return np.array([np.pad(np.hstack(row), (0, 24 - np.hstack(row).size)) for row in rows])

    padded = jax.jit(adapter.apply)(variables, *(np.float32(batch(*feature)) for feature in features))
    layout = {}
    for stack, side in {"encoder": sources, "decoder": targets}.items():
        layout[f"{stack}_positions"] = batch([np.arange(len(ids)) for ids in side])
        layout[f"{stack}_segment_ids"] = batch([[number] * len(ids) for number, ids in enumerate(side, 1)])
    packed = jax.jit(adapter.apply)(variables, *map(batch, features), **layout)
    for logits in (padded[batch(*targets) > 0], packed[batch(targets) > 0]):
        np.testing.assert_allclose(jax.nn.log_softmax(logits), expected, atol=1e-4)


def test_dropout_follows_its_key_and_its_switch(adapter, variables):
    apply = jax.jit(adapter.apply, static_argnames="enable_dropout")

    def logits(seed, enabled):
        rngs = {"dropout": jax.random.PRNGKey(seed)}
        return np.asarray(apply(variables, *np.ones((3, 1, 4)), enable_dropout=enabled, rngs=rngs)).tolist()

    assert logits(0, True) == logits(0, True) != logits(1, True)
    assert logits(0, False) == logits(1, False)


def save_legacy(folder, weights, location="unused"):
    """As t5x does: matrices in zarr folders, and the rest inline."""
    leaves = dict(weights)
    for name, weight in weights.items():
        if weight.ndim > 1:
            spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{folder}/target.{name}"}}
            store = tensorstore.open(spec, create=True, shape=weight.shape, dtype=weight.dtype).result()
            store.write(weight).result()
            leaves[name] = spec | {"kvstore": {"driver": "file", "path": location}}
    state = {"version": 3, "optimizer": {"target": traverse_util.unflatten_dict(leaves, sep=".")}}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(state))


def test_the_latest_checkpoint_beside_the_adapters_files_translates(adapter, trained, tmp_path, run):
    save_legacy(tmp_path / "checkpoint_90", {name: weight[::-1] for name, weight in weights_of(trained).items()})
    save_legacy(tmp_path / "checkpoint_100", weights_of(trained), location=f"{tmp_path}/checkpoint_90")
    for model in (tmp_path, tmp_path / "checkpoint_100"):
        assert run("translate", "a.en", "-m", model, "--sampling", "beam", a_en=PAIRS[0][0]).out == f"{PAIRS[0][1]}\n"


def test_a_missing_piece_of_a_checkpoint_is_an_error_and_not_zeros(adapter, trained, tmp_path):
    save_legacy(tmp_path / "checkpoint_1", weights_of(trained))
    (tmp_path / "checkpoint_1/target.output.kernel/0.0").unlink()
    with pytest.raises(mbr_jax.MbrError, match=r"output\.kernel"):
        mbr_jax.load_model(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint_10", "run.json"])
def test_the_adapter_does_not_disown_another_model(name, corpus, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(mbr_jax.MbrError, match="another network"):
        Transformer(NETWORK, types.SimpleNamespace(sp_model=corpus.vocabulary.model), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_folder_with_both_trainers_models_is_refused(trained, tmp_path):
    save_legacy(shutil.copytree(trained, tmp_path / "run") / "checkpoint_1", weights_of(trained))
    with pytest.raises(mbr_jax.MbrError, match="two models"):
        mbr_jax.load_model(tmp_path / "run")
