"""Finding and reading checkpoints, and what a wrong one says."""

import dataclasses
import json
import os
import pickle
import shutil
import zipfile

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.checkpoints.pytorch import read_pickle
from tests.helpers import DATA, from_transformers, records


def copy(source, tmp_path):
    return shutil.copytree(source, tmp_path / "checkpoint", copy_function=shutil.copyfile)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def load_bleurt(checkpoint):
    return mbr_jax.load_utility("bleurt", checkpoint=checkpoint, precision="float32")


def with_tensors(tmp_path, change):
    folder = copy(DATA / "bert", tmp_path)
    tensors = {name: tensor.copy() for name, tensor in read_pickle(folder / "pytorch_model.bin").items()}
    change(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def test_googles_own_index(shared):
    from mbr_jax.checkpoints.tensorflow import read_index

    folder = shared / "fixtures/bleurt_official_index"
    num_shards, entries = read_index((folder / "variables.index").read_bytes())
    actual = [{"name": name, **dataclasses.asdict(e), "shape": list(e.shape)} for name, e in entries.items()]
    assert (num_shards, actual) == (1, records((folder / "expected.jsonl").read_text()))


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_one_flipped_bit_in_a_tensorflow_checkpoint(name, shared, tmp_path):
    file = copy(shared / "fixtures/bleurt_wordpiece", tmp_path) / "variables" / name
    data = bytearray(file.read_bytes())
    data[200] ^= 1
    file.write_bytes(data)
    with pytest.raises(MbrError, match=f"{name}.*checksum"):
        load_bleurt(file.parent.parent)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_never_runs(zipped, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = copy(DATA / "bert", tmp_path) / "pytorch_model.bin"
    file.write_bytes(pickle.dumps(Payload()))
    if zipped:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps({"weight": Payload()}))
    with pytest.raises(MbrError, match=r"asks to run \w+\.mkdir"):
        load_bleurt(file.parent)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "path",
    [
        "bert/pytorch_model.bin",
        "bert/config.json",
        "bert/tokenizer.json",
        "rembert/pytorch_model.bin",
        "rembert/sentencepiece.model",
        "t5/model.safetensors",
        "flan_t5/tokenizer.json",
    ],
)
def test_a_half_downloaded_file_is_named(path, tmp_path):
    family, name = path.split("/")
    file = copy(DATA / family, tmp_path) / name
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(MbrError, match=f"{name} cannot be read"):
        mbr_jax.load_model(file.parent, langs="en-de") if "t5" in family else load_bleurt(file.parent)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "lack encoder.layer.2"),
        ({"num_hidden_layers": 1}, "have extra encoder.layer.1"),
        ({"intermediate_size": 41}, "has the shape"),
        ({"vocab_size": 10}, "tokenizer belongs to another model"),
        ({"hidden_act": "swish"}, "hidden_act"),
        ({"num_attention_heads": None}, "configuration cannot be read"),
    ],
)
def test_a_configuration_that_does_not_fit(changes, message, tmp_path):
    edit_config(folder := copy(DATA / "bert", tmp_path), **changes)
    with pytest.raises(MbrError, match=message):
        load_bleurt(folder)


def test_a_checkpoint_of_the_other_kind():
    with pytest.raises(MbrError, match="model type is 't5'"):
        load_bleurt(DATA / "t5")
    with pytest.raises(MbrError, match="needs a T5"):
        mbr_jax.load_model(DATA / "bert")


def test_an_encoder_without_a_trained_head(tmp_path):
    with pytest.raises(MbrError, match="no trained BLEURT"):
        load_bleurt(with_tensors(tmp_path, lambda tensors: tensors.pop("classifier.weight")))


def test_nan_weights_are_an_error(tmp_path):
    utility = load_bleurt(with_tensors(tmp_path, lambda tensors: tensors["classifier.bias"].fill(np.nan)))
    with pytest.raises(MbrError, match="NaN"):
        mbr_jax.decode(["a", "b"], utility)
    with pytest.raises(MbrError, match="NaN"):
        mbr_jax.score(["a"], ["b"], utility)


def test_relu_layers_before_the_output(tmp_path):
    def add_layer(tensors):
        weight, bias = tensors.pop("classifier.weight"), tensors.pop("classifier.bias")
        tensors |= {"dense.weight": np.vstack([weight, -weight]), "dense.bias": np.hstack([bias, -bias])}
        tensors |= {"dense_1.weight": np.ones((1, 2), "f"), "dense_1.bias": np.zeros(1, "f")}

    cases = from_transformers("bert")
    utility = load_bleurt(with_tensors(tmp_path, add_layer))
    scores = mbr_jax.score([case["candidate"] for case in cases], [case["reference"] for case in cases], utility)
    np.testing.assert_allclose(scores.segments, [abs(case["score"]) for case in cases], atol=2e-5)


def test_paths_that_are_no_checkpoint(tmp_path):
    for path, message in [
        (tmp_path / "typo", "no such folder"),
        (tmp_path, "has no bleurt_config.json or config.json"),
        (DATA / "bert/config.json", "give the folder"),
    ]:
        with pytest.raises(MbrError, match=message):
            load_bleurt(path)


def test_an_unreachable_hub(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "list_repo_files", refuse)
    with pytest.raises(MbrError, match=r"model nobody/nothing: .*no route.*give its folder"):
        mbr_jax.load_model("nobody/nothing")


def test_the_hub_is_asked_only_while_the_cache_is_incomplete(monkeypatch, tmp_path):
    folder, requests = tmp_path / "snapshot", []
    folder.mkdir()
    shutil.copy(DATA / "t5/config.json", folder)

    def download(name, allow_patterns):
        requests.append(allow_patterns)
        return shutil.copytree(DATA / "t5", folder, dirs_exist_ok=True)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, file: str(folder / file))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["model.safetensors", "pytorch_model.bin"])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    for _ in range(2):
        mbr_jax.load_model("somebody/t5", langs="en-de")
    assert len(requests) == 2  # The small files, then the weights.
    assert "pytorch_model.bin" not in requests[1]
