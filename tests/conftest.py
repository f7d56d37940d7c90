import logging
import os
from pathlib import Path

import hypothesis
import jax
import pytest

import mbr_jax
from tests.helpers import DATA, devices
from tests.number_words import NETWORK, RECIPE, VOCAB_SIZE, sentences, write_tsv

jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def unavailable(reason):
    (pytest.fail if os.environ.get("MBR_JAX_STRICT") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and os.environ.get("MBR_JAX_DOWNLOAD") != "1":
        unavailable("set MBR_JAX_DOWNLOAD=1 to run the tests that download a model")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Keeps the commands out of the user's own cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(autouse=True)
def plain_logger():
    """Undoes what a command run in this process does to the logger."""
    yield
    logger = logging.getLogger("mbr_jax")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared():
    folder = os.environ.get("MBR_JAX_SHARED")
    if not folder or not Path(folder, "fixtures").is_dir():
        unavailable("set MBR_JAX_SHARED to the folder with data/ and fixtures/")
    return Path(folder)


@pytest.fixture(scope="session")
def t5():
    return mbr_jax.load_model(DATA / "t5", langs="en-de", precision="float32")


@pytest.fixture(scope="session")
def bleurt():
    return mbr_jax.load_utility("bleurt", checkpoint=DATA / "bert", precision="float32")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    bitext = write_tsv(folder / "train.tsv", sentences(1000, seed=0))
    return mbr_jax.prepare(bitext, folder / "corpus", langs="en-de", vocab_size=VOCAB_SIZE)


@pytest.fixture(scope="session")
def dev(tmp_path_factory):
    return write_tsv(tmp_path_factory.mktemp("dev") / "dev.tsv", sentences(20, seed=1))


@pytest.fixture(scope="session")
def trained(corpus, dev, tmp_path_factory):
    """The work folder of a model that has learned the number words."""
    folder = tmp_path_factory.mktemp("trained")
    settings = RECIPE | {"steps": 600, "checkpoint_every": 200}
    mbr_jax.train(folder, data=corpus, dev=dev, network=NETWORK, layout=devices(1), **settings)
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs the command in a scratch folder. Keyword arguments become files: `a_txt` is `a.txt`."""
    from mbr_jax.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, **files):
        for name, content in files.items():
            Path(name.replace("_", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        captured = capfd.readouterr()
        assert code == status, captured.err
        return captured

    return run
