"""A user's function, and TER, which takes the same path."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import TER

import mbr_jax
from mbr_jax import MbrError
from mbr_jax.utilities import workers
from tests.helpers import double_loop, records
from tests.metrics import TEXTS

sentences = st.lists(st.sampled_from(["ja", "Ja", "nein", "doch,", "so", " "]), max_size=6).map(" ".join)
OWN = """
import os
from words import count
print("imported")

def gap(hypothesis, reference):
    print("called")
    os.write(1, b"as a library would")
    return abs(count(hypothesis) - count(reference))
"""


@pytest.fixture
def eager(monkeypatch):
    """Even the least work goes to the processes."""
    monkeypatch.setattr(workers, "START_SECONDS", 0)
    monkeypatch.setattr(workers, "CHUNK_SECONDS", 1e-9)


@given(rows=st.lists(st.tuples(sentences, sentences, sentences), min_size=1, max_size=4), count=st.sampled_from([1, 2]))
def test_ter_of_segments_and_corpus_is_that_of_sacrebleu(rows, count):
    hypotheses, *references = map(list, zip(*(row[: 1 + count] for row in rows), strict=True))
    scores = mbr_jax.score(hypotheses, references, "ter")
    assert scores.corpus == pytest.approx(TER().corpus_score(hypotheses, references).score)
    assert scores.segments == pytest.approx([TER().sentence_score(hyp, refs[:count]).score for hyp, *refs in rows])


def test_ter_on_several_cores(eager):
    texts = TEXTS["corpus"]
    matrix = mbr_jax.utility_matrix(mbr_jax.load_utility("ter", workers=2), texts, texts[2:])
    np.testing.assert_allclose(matrix, double_loop(TER(), texts, texts[2:]), rtol=1e-6)


def test_ter_refuses_a_book():
    with pytest.raises(MbrError, match="2,001 words, but ter takes 2,000"):
        mbr_jax.decode(["a " * 2001], "ter")


def test_a_closure_runs_in_other_processes_without_jax(eager):
    parent = os.getpid()
    utility = mbr_jax.load_utility(lambda hyp, ref: (os.getpid() != parent) + 2 * ("jax" in sys.modules), workers=2)
    assert mbr_jax.utility_matrix(utility, list("abc"), list("abc")).ravel().tolist() == [2] + [1] * 8


def test_what_cannot_be_sent_runs_here(eager, caplog):
    lock = threading.Lock()
    utility = mbr_jax.load_utility(lambda hyp, ref: len(hyp + ref) + lock.locked(), workers=2)
    assert mbr_jax.utility_matrix(utility, ["a", "bb"], ["", "c"]).tolist() == [[1, 2], [2, 3]]
    assert "runs on one core" in caplog.text


def test_a_process_that_dies(eager):
    utility = mbr_jax.load_utility(lambda hyp, ref: 0 if hyp == ref == "a" else os._exit(1), workers=2)
    with pytest.raises(MbrError, match="a process died"):
        mbr_jax.decode(list("abc"), utility)


def test_a_script_needs_no_main_guard(tmp_path):
    script = """
import mbr_jax
from mbr_jax.utilities import workers
workers.START_SECONDS, workers.CHUNK_SECONDS = 0, 1e-9
def nearness(hypothesis, reference):
    return -abs(len(hypothesis) - len(reference))
print(mbr_jax.decode(["a", "bbb", "cccccc"], mbr_jax.load_utility(nearness, workers=2)).text)
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("bbb\n", "")


@pytest.mark.parametrize(
    "arguments",
    [
        ("-u", "own.py:gap", "--lower-is-better", "--workers", "2"),
        ("-u", "own:gap", "--lower-is-better", "--workers", "1"),
        ("--gin_file=own.gin",),
    ],
)
def test_from_the_command_line_and_gin(arguments, run, eager, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    files = {"own_py": OWN, "words_py": "count = lambda text: len(text.split())", "c_txt": "a\nb b\nc c c c c\n"}
    files["own_gin"] = "load_utility.name = 'own.py:gap'\nload_utility.lower_is_better = True"
    (choice,) = records(run("decode", "c.txt", "-n", "3", "--format", "jsonl", *arguments, **files).out)
    assert (choice["text"], choice["expected_utility"]) == ("b b", pytest.approx(4 / 3))
    assert "gap|better:lower" in choice["signature"]


@pytest.mark.parametrize(
    "function",
    [
        lambda h, r, source: int(h + r + source),
        lambda reference, candidate, *, src: int(candidate + reference + src),
        lambda src, mt, ref: int(mt + ref + src),
        lambda hyp, source, ref: int(hyp + ref + source),
        lambda source, text: int(text + "2" + source),
    ],
)
def test_parameters_are_told_apart_by_name(function):
    assert mbr_jax.utility_matrix(function, ["1"], ["2"], "3").item() == 123


def test_a_file_that_changes_gives_one_version_to_each_utility(eager, tmp_path):
    utilities = []
    for version in (1, 2):
        (tmp_path / "changing.py").write_text(f"f = lambda hyp, ref: {version}")
        utilities.append(mbr_jax.load_utility(f"{tmp_path}/changing.py:f", workers=2))
    assert [set(mbr_jax.utility_matrix(u, list("ab"), list("ab")).flat) for u in utilities] == [{1}, {2}]


def test_a_late_fault_in_a_process_is_one_message(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nf = lambda hyp, ref: time.sleep(0.05) or 1 / (int(hyp) - 1)")
    (tmp_path / "c.txt").write_text("".join(f"{number}\n" for number in range(9)))
    command = sys.executable, "-m", "mbr_jax", "decode", "c.txt", "-n", "9", "-u", "slow.py:f", "--workers", "2"
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), "ZeroDivisionError" in done.stderr) == (1, 1, True)


def test_a_gin_configurable(run, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    module = "import gin\n@gin.configurable\ndef near(hyp, ref, length=1):\n return -abs(len(hyp) - length)"
    config = "import configured\nload_utility.name = @near\nnear.length = 3"
    files = {"configured_py": module, "near_gin": config, "c_txt": "a\nbbb\n"}
    assert run("decode", "c.txt", "-n", "2", "--gin_file=near.gin", **files).out == "bbb\n"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda hyp, ref: 1 / len(hyp), "raised ZeroDivisionError: division by zero, on '' and 'a'"),
        (lambda hyp, ref: float("nan"), "returned nan for 'a' and 'a'"),
        (lambda hyp, ref: "1", "returned '1'.*finite number"),
        (lambda hyp, ref: sys.exit(0), "raised SystemExit"),
        (lambda hyp: 1, r"takes \(hyp\); it must take"),
        (lambda hyp, ref, source: 1, "needs the source"),
        ("missing.py:f", "cannot import the utility missing.py:f"),
        ("os:nothing", "has no attribute 'nothing'"),
        ("os:sep", "not a function"),
    ],
)
def test_faults_of_a_function(function, message):
    with pytest.raises(MbrError, match=message):
        mbr_jax.decode(["a", ""], function)
