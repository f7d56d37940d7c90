"""The four commands, their outputs, and how they end."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mbr_jax
from tests.helpers import DATA, ROOT, SACREBLEU, double_loop, from_transformers, records

MODEL = ["-m", DATA / "t5", "--langs", "en-de", "--precision", "float32", "-n", 6, "--max-length", 10, "--seed", 2]
OPTIONS = {"num_samples": 6, "max_length": 10, "seed": 2}
SOURCES = ["Heavy rain.", "", "The museum is open."]
NEWS = "".join(f"{source}\n" for source in SOURCES)


def process(*arguments, **options):
    command = [sys.executable, "-m", "mbr_jax", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_translate_matches_python(run, t5, bleurt):
    result = run("translate", "news.en", *MODEL, "-u", "bleurt", "--checkpoint", DATA / "bert", news_en=NEWS)
    assert result.out == "".join(f"{choice.text}\n" for choice in mbr_jax.translate(t5, SOURCES, bleurt, **OPTIONS))
    assert result.out.split("\n")[1] == ""
    assert "reached the length limit" in result.err
    assert "3 segments in" in result.err


def test_sample_then_decode_is_translate(run, t5):
    translated = run("translate", "news.en", *MODEL, "--save-pools", "kept.jsonl", news_en=NEWS).out
    run("sample", "news.en", *MODEL, "-o", "pools.jsonl.gz")
    run("sample", "news.en", *MODEL, "--format", "text", "-o", "flat.txt")
    assert gzip.decompress(Path("pools.jsonl.gz").read_bytes()) == Path("kept.jsonl").read_bytes()
    assert run("decode", "pools.jsonl.gz").out == run("decode", "flat.txt", "-n", 6).out == translated
    for stored, pool in zip(mbr_jax.read_pools("kept.jsonl"), mbr_jax.sample(t5, SOURCES, **OPTIONS), strict=True):
        assert vars(stored) | {"extra": {}} == vars(pool)


def test_nbest_and_the_saved_matrix(run):
    pools = [["a b", "a c", "a b", "d"], ["x"]]
    content = "\n".join(json.dumps({"candidates": pool}) for pool in pools)
    output = records(run("decode", "a.jsonl", "--nbest", 4, "--save-matrix", "m.npz", a_jsonl=content).out)
    assert [[entry["index"] for entry in line["nbest"]] for line in output] == [[0, 1, 3], [0]]
    with np.load("m.npz") as saved:
        assert (saved["matrix_format"], saved["signature"]) == (1, output[0]["signature"])
        for number, pool in enumerate(pools):
            np.testing.assert_allclose(saved[str(number)], double_loop(SACREBLEU["chrf"], pool, pool), atol=1e-4)


def test_score_reads_bleurts_json_lines(run):
    cases = from_transformers("bert")
    arguments = "score", "a.jsonl", "-u", "bleurt", "--checkpoint", DATA / "bert", "--precision", "float32"
    expected = [case["score"] for case in cases]
    output = run(*arguments, a_jsonl="\n".join(map(json.dumps, cases))).out
    np.testing.assert_allclose(list(map(float, output.split())), expected, atol=2e-5)
    (summary,) = records(run(*arguments, "--corpus", "--format", "jsonl").out)
    assert summary["corpus"] == pytest.approx(np.mean(expected), abs=2e-5)


def test_output_replaces_a_file_through_its_link_and_keeps_its_mode(run):
    Path("real.de").touch(0o600)
    Path("out.de").symlink_to("real.de")
    assert run("decode", "-n", 1, "a.txt", "-o", "out.de", "-q", a_txt="a\n") == ("", "")
    assert (Path("real.de").read_text(), Path("real.de").stat().st_mode & 0o777) == ("a\n", 0o600)
    assert sorted(path.name for path in Path().iterdir()) == ["a.txt", "out.de", "real.de"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["translate", "news.en"], "name a model"),
        (["translate", *MODEL], "name an input file"),
        (["translate", "news.en", "news.en", *MODEL], "one input file"),
        (["translate", "news.en", "-m", "./nowhere"], "model ./nowhere: there is no such folder"),
        (["translate", "long.en", *MODEL], "long.en, line 4: the source has"),
        (["translate", "news.en", *MODEL, "-o", "nowhere/news.de"], "cannot write nowhere/news.de"),
        (["translate", "news.en", *MODEL, "--checkpoint", "x"], "chrf does not support checkpoint"),
        (["decode", "news.en", "-n", 1, "--nbest", 2, "--format", "text"], "--format jsonl"),
    ],
)
def test_mistakes_get_a_message(arguments, message, run):
    result = run(*arguments, status=1, news_en=NEWS, long_en=NEWS + "the road " * 400)
    assert message in result.err
    assert result.out == ""


def test_standard_input_and_a_quiet_second_run_from_kept_compilations(tmp_path):
    unset = ("JAX_COMPILATION_CACHE_DIR", "TF_CPP_MIN_LOG_LEVEL")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    for _ in range(2):
        running = process("decode", "-", "-n", 3, "-q", stdin=subprocess.PIPE, env=environment)
        assert running.communicate("x\nab\nab\n") == ("ab\n", "")
        assert any((tmp_path / "mbr_jax").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_finished_segments(number, run, monkeypatch):
    def stream(*arguments, original=mbr_jax.decode_stream):
        for count, result in enumerate(original(*arguments)):
            if count == 2:
                signal.raise_signal(number)
            yield result

    monkeypatch.setattr(mbr_jax, "decode_stream", stream)
    files = {"a_txt": "a\nb\nc\nd\n", "out_de": "earlier", "out_partial_de": "older"}
    result = run("decode", "a.txt", "-n", 1, "-o", "out.de", "--save-matrix", "m.npz", status=128 + number, **files)
    assert "out.partial1.de" in result.err
    assert [Path(f"out{part}.de").read_text() for part in ("", ".partial", ".partial1")] == [
        "earlier",
        "older",
        "a\nb\n",
    ]
    assert np.load("m.partial.npz")["1"].shape == (1, 1)


def test_an_interrupt_inside_the_garbage_collector_is_not_lost(run, monkeypatch):
    class Interrupting:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def stream(*arguments):
        Interrupting()
        time.sleep(60)
        yield

    monkeypatch.setattr(mbr_jax, "decode_stream", stream)
    result = run("decode", "a.txt", "-n", 1, "-o", "out.gz", status=130, a_txt="a\n")
    assert result.err == "mbr-jax: interrupted.\n"
    assert [path.name for path in Path().iterdir()] == ["a.txt"]


def test_running_out_of_memory_names_the_remedy(run, monkeypatch):
    monkeypatch.setattr(mbr_jax, "decode_stream", lambda *arguments: np.empty(2**59))
    assert "--tile-size" in run("decode", "a.txt", "-n", 1, status=1, a_txt="a\n").err


def test_sigterm_stops_sampling_without_a_traceback(tmp_path):
    (tmp_path / "news.en").write_text(NEWS * 100_000)
    running = process("sample", tmp_path / "news.en", *MODEL, "--batch-size", 6)
    first = running.stdout.readline()
    running.terminate()
    _, err = running.communicate(timeout=120)
    assert json.loads(first)["source"] == SOURCES[0]
    assert (running.returncode, err.strip().splitlines()[-1]) == (143, "mbr-jax: interrupted.")
    assert "Traceback" not in err


def test_help_and_the_library_stay_light():
    script = """
import sys, contextlib, mbr_jax
from mbr_jax.cli.main import main
for command in ("translate", "sample", "decode", "score"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert "jax" not in sys.modules
assert mbr_jax.decode(["a"]).text == "a"
assert not {"flax", "gin", "torch", "tensorflow"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script, "--foreign-flag"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("examples:") == 4
