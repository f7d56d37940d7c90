"""Training in processes of its own: killed, and several at once."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import mbr_jax
from tests.helpers import ROOT, devices, logged, weights_of
from tests.number_words import NETWORK, RECIPE, flags

pytest.importorskip("gin")


@pytest.fixture
def start(corpus):
    processes = []

    def start(folder, *arguments, **changes):
        command = [sys.executable, "-m", "mbr_jax", "train", "--data", corpus.folder, "--workdir", folder]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "NO_GCE_CHECK": "true"}
        processes.append(subprocess.Popen([*command, *arguments, *flags(**changes)], cwd=ROOT, env=environment))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num-processes=2"
    return [(*job, f"--process-id={number}") for number in (0, 1)]


def losses(folder, split="train"):
    return [entry["loss"] for entry in logged(folder, split)]


def test_a_killed_run_ends_with_the_same_parameters(start, tmp_path):
    settings = {"steps": 300, "checkpoint_every": 30, "log_every": 10}
    assert start(tmp_path / "whole", **settings).wait(300) == 0
    # First while the second checkpoint is being written, and then soon after a later one.
    for pattern in ("60*", "150"):
        process = start(tmp_path / "killed", **settings)
        while process.poll() is None and not any((tmp_path / "killed/checkpoints").glob(pattern)):
            time.sleep(0.002)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert logged(tmp_path / "killed")[-1]["step"] < 300
    assert start(tmp_path / "killed", **settings).wait(300) == 0
    np.testing.assert_equal(weights_of(tmp_path / "killed"), weights_of(tmp_path / "whole"))
    assert losses(tmp_path / "killed") == losses(tmp_path / "whole")


def test_losses_agree_on_one_device_four_devices_and_two_processes(start, corpus, dev, tmp_path):
    settings = {"steps": 12, "log_every": 1, "checkpoint_every": 6, "dev": str(dev), "shard_parameters": True}
    processes = [start(tmp_path / "hosts", *host, **settings) for host in two_hosts()]
    assert [process.wait(300) for process in processes] == [0, 0]
    for count in (1, 4):
        folder = tmp_path / str(count)
        mbr_jax.train(folder, data=corpus, network=NETWORK, layout=devices(count), **RECIPE | settings)
        assert len(losses(folder)) == 12
        for split in ("train", "dev"):
            assert losses(folder, split) == pytest.approx(losses(tmp_path / "hosts", split), rel=1e-4)


def test_hosts_with_different_settings_stop_instead_of_hanging(start, tmp_path, capfd):
    processes = [start(tmp_path, *host, pass_tokens=size) for host, size in zip(two_hosts(), (32, 64), strict=True)]
    assert all(process.wait(120) for process in processes)
    assert "same settings" in capfd.readouterr().err
