"""COMET and MetricX against their own code, and how their checkpoints are found."""

import os
import pickle
import shutil
import zipfile

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import GatedRepoError

import mbr_jax
from mbr_jax import MbrError
from tests.helpers import DATA, records
from tests.metrics import EXPECTED, METRICS, TEXTS, scored, tiny


@pytest.mark.parametrize("name", ["comet", "comet-qe", "cometkiwi", "metricx", "metricx-qe"])
def test_scores_are_those_of_the_original_code(name):
    (case,) = (case for case in EXPECTED if case["name"] == name)
    assert len(set(case["scores"])) > 6
    np.testing.assert_allclose(scored(tiny(name)), case["scores"], atol=5e-4 if "metricx" in name else 1e-5)


@pytest.mark.parametrize("name", ["comet_regression", "comet_qe", "comet_kiwi"])
def test_comet_fixtures(name, shared):
    cases = records((shared / "fixtures" / name / "expected.jsonl").read_text())
    hypotheses, sources = ([case[key] for case in cases] for key in ("mt", "src"))
    utility = mbr_jax.load_utility("comet", checkpoint=shared / "fixtures" / name, precision="float32")
    references = [case["ref"] for case in cases] if name == "comet_regression" else None
    scores = mbr_jax.score(hypotheses, references, utility, sources=sources)
    np.testing.assert_allclose(scores.segments, [case["score"] for case in cases], atol=2e-5, rtol=0)
    assert scores.pairs_truncated > 0


PUBLISHED = {
    "Unbabel/wmt22-comet-da": ("comet", "hparams.yaml", [0.99257, 0.81587, 0.75507]),
    "Unbabel/wmt22-cometkiwi-da": ("cometkiwi", "hparams.yaml", [0.86415, 0.83704, 0.65335]),
    "google/metricx-24-hybrid-large-v2p6": ("metricx", "config.json", [0.02979, 1.20656, 7.85715]),
}


@pytest.mark.parametrize("checkpoint", PUBLISHED)
def test_published_scores(checkpoint):
    """The values are those in the tests of mbrs."""
    name, file, expected = PUBLISHED[checkpoint]
    if not isinstance(huggingface_hub.try_to_load_from_cache(checkpoint, file), str):
        pytest.skip(f"runs once {checkpoint} has been downloaded")
    utility = mbr_jax.load_utility(name, precision="float32")
    hypotheses = ["this is a test", "another test", "this is a fest"]
    scores = mbr_jax.utility_matrix(utility, hypotheses, hypotheses[:1], "これはテストです")
    np.testing.assert_allclose(scores[:, 0], expected, atol=2e-4)


def test_where_comet_finds_its_encoder(tmp_path, monkeypatch):
    def unreachable(name):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "list_repo_files", unreachable)
    folder = shutil.copytree(METRICS / "comet", tmp_path / "comet")
    with pytest.raises(MbrError, match=r"its encoder xlmr \(--base-model.*no network.*give its folder"):
        mbr_jax.load_utility("comet", checkpoint=folder)
    named = tiny("comet", checkpoint=folder / "checkpoints/model.ckpt", base_model=METRICS / "xlmr")
    for file in ("config.json", "tokenizer.json"):
        shutil.copy(METRICS / "xlmr" / file, folder)
    assert scored(named) == scored(tiny("comet", checkpoint=folder)) == scored(tiny("comet"))


def test_metricx_from_the_hub_fetches_only_the_tokenizer_of_mt5(tmp_path, monkeypatch):
    zipfile.ZipFile(METRICS / "metricx.zip").extractall(tmp_path)
    folders = {"google/metricx-24-hybrid-large-v2p6": tmp_path / "metricx", "google/mt5-xl": METRICS / "mt5-xl"}
    wanted = {name: [] for name in folders}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, file: None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["pytorch_model.bin"])
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda name, allow_patterns: wanted[name].extend(allow_patterns) or folders[name],
    )
    assert scored(mbr_jax.load_utility("metricx", precision="float32")) == scored(tiny("metricx"))
    assert ["pytorch_model.bin" in files for files in wanted.values()] == [True, False]

    def cached(name, file):
        return str(folders[name] / file) if (folders[name] / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: pytest.fail("the network was asked"))
    assert mbr_jax.load_utility("metricx-qe").name == "metricx-qe"


def test_a_gated_checkpoint_gets_the_remedy(monkeypatch):
    class Gated(GatedRepoError):
        def __init__(self): ...

    def refuse(name, allow_patterns):
        raise Gated

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, file: None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: [])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(
        MbrError, match=r"gated\. Accept its terms at \S*/Unbabel/wmt22-cometkiwi-da and run `hf auth login`"
    ):
        mbr_jax.load_utility("cometkiwi")


def test_a_lightning_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = shutil.copytree(METRICS / "comet", tmp_path / "comet")
    old = zipfile.ZipFile(METRICS / "comet/checkpoints/model.ckpt")
    with old, zipfile.ZipFile(folder / "checkpoints/model.ckpt", "w") as new:
        for name in old.namelist():
            # The trap is built and dropped before the real content.
            trap = pickle.dumps(Trap(), 2)[:-1] + pickle.POP if name.endswith("data.pkl") else b""
            new.writestr(name, trap + old.read(name))
    assert scored(tiny("comet", checkpoint=folder, base_model=METRICS / "xlmr")) == scored(tiny("comet"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("unified_metric", "xcomet_metric", "unknown class_identifier 'xcomet_metric'"),
        ("- src", "- src\n- ref", "UniTE"),
        ("- 12", "- 13", "configuration implies"),
        ("hidden_sizes", "sizes", "hparams.yaml lacks the entry 'hidden_sizes'"),
        ("activations: Tanh", "activations: !!python/name:os.system", "hparams.yaml cannot be read"),
    ],
)
def test_settings_that_are_refused(old, new, message, tmp_path):
    folder = shutil.copytree(METRICS / "cometkiwi", tmp_path / "comet")
    (folder / "hparams.yaml").write_text((folder / "hparams.yaml").read_text().replace(old, new))
    with pytest.raises(MbrError, match=message):
        mbr_jax.load_utility("comet", checkpoint=folder, base_model=METRICS / "xlmr")


@pytest.mark.parametrize(
    ("name", "checkpoint", "message"),
    [
        ("cometkiwi", METRICS / "comet", "it needs a reference"),
        ("comet", METRICS / "xlmr", "no hparams.yaml"),
        ("metricx", DATA / "t5", "not an mT5"),
        ("metricx", "google/metricx-23-large-v2p0", "another version"),
    ],
)
def test_a_checkpoint_of_another_kind(name, checkpoint, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.load_utility(name, checkpoint=checkpoint)


def test_metricx_drops_its_reference_when_there_is_none():
    hypotheses, sources = TEXTS["hypotheses"], TEXTS["sources"]
    assert mbr_jax.score(hypotheses, None, tiny("metricx"), sources=sources).segments == scored(tiny("metricx-qe"))
