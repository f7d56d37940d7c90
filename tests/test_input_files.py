"""Files as people save them, and files that are wrong."""

import gzip
import json
from pathlib import Path

import pytest

from tests.helpers import records

POOLS = [["ein Baum", "das Haus ist rot", "das Haus"], ["grün", "süß und grün", "süß und grün"]]
FLAT = "".join(f"{text}\n" for pool in POOLS for text in pool)
JSONL = "".join(json.dumps({"candidates": pool}, ensure_ascii=False) + "\n" for pool in POOLS)
WINNERS = "das Haus ist rot\nsüß und grün\n"
HABITS = {
    "clean": lambda text: text,
    "blank last line": lambda text: text + "\n",
    "blank last lines": lambda text: text + "\n\n",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crlf and blank last line": lambda text: (text + "\n").replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no final newline": lambda text: text[:-1],
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_every_layout_however_it_was_saved(habit, run):
    systems = {f"s{i}_de": habit(f"{POOLS[0][i]}\n{POOLS[1][i]}\n") for i in range(3)}
    assert run("decode", "s0.de", "s1.de", "s2.de", **systems).out == WINNERS
    assert run("decode", "a.txt", "-n", 3, a_txt=habit(FLAT)).out == WINNERS
    assert run("decode", "a.jsonl", a_jsonl=habit(JSONL)).out == WINNERS
    assert run("decode", "a.jsonl.gz", a_jsonl_gz=gzip.compress(habit(JSONL).encode())).out == WINNERS

    files = {"a_txt": FLAT, "s_en": habit("one\ntwo\n"), "p_txt": habit("-1\n-2\n-3\n-4\n-5e0\n-6\n")}
    output = records(
        run("decode", "a.txt", "-n", 3, "-s", "s.en", "--log-probs", "p.txt", "--format", "jsonl", **files).out
    )
    assert [(line["source"], line["log_prob"]) for line in output] == [("one", -2), ("two", -5)]
    assert run("score", "h.de", "-r", "r.de", h_de=habit(WINNERS), r_de=WINNERS).out == "100.000000\n" * 2


@pytest.mark.parametrize("mark", ["\r", "\u2028", "\x85", "\f"])
def test_only_a_line_feed_ends_a_line(mark, run):
    assert run("decode", "a.txt", "-n", 2, a_txt=f"a{mark}b\na{mark}b\n").out == f"a{mark}b\n"


def test_a_blank_last_line_that_is_a_candidate(run):
    assert run("decode", "a.txt", "-n", 2, a_txt="a\na\nb\n\n").out == "a\nb\n"
    assert run("decode", "a.txt", "-n", 2, "-s", "s.en", a_txt="a\na\n\n\n", s_en="a\n\n").out == "a\n\n"
    assert run("decode", "a.txt", "b.txt", a_txt="a\n\n", b_txt="a\nb\n").out == "a\nb\n"


def test_an_empty_file(run):
    assert run("decode", "a.txt", "-n", 2, a_txt="").out == ""
    assert "no segments" in run("score", "a.txt", "-r", "a.txt", status=1).err


def test_separate_pseudo_references_in_any_layout(run):
    expected = "ein Baum\ngrün\n"
    assert run("decode", "a.jsonl", "-r", "r.txt", a_jsonl=JSONL, r_txt=expected).out == expected
    assert run("decode", "a.txt", "-n", 3, "-r", "r.txt", "--num-references", 1, a_txt=FLAT).out == expected
    assert run("decode", "a.txt", "-n", 3, "-r", "r.txt", "-r", "r.txt").out == expected
    assert run("decode", "a.txt", "-n", 3, "-r", "r.txt", r_txt="ein Baum\n" * 3 + "grün\n" * 3).out == expected
    other = '{"candidates": ["ein Baum"]}\n{"candidates": ["grün", "grün"]}\n'
    assert run("decode", "a.txt", "-n", 3, "-r", "r.jsonl", r_jsonl=other).out == expected
    inline = json.dumps({"candidates": POOLS[0], "pseudo_references": ["ein Baum"]})
    assert run("decode", "a.jsonl", a_jsonl=inline).out == "ein Baum\n"


def test_pools_of_different_sources_do_not_mix(run):
    one, two = (json.dumps({"candidates": ["a"], "source": source}) for source in ("one", "two"))
    assert "different sources" in run("decode", "a.jsonl", "-r", "b.jsonl", status=1, a_jsonl=one, b_jsonl=two).err


def test_other_keys_pass_through(run):
    line = {"candidates": ["a", "a"], "log_probs": [-1, -1.0000001], "doc": {"id": 7}, "index": "mine"}
    (output,) = records(run("decode", "a.jsonl", "--format", "jsonl", a_jsonl=json.dumps(line)).out)
    assert (output["doc"], output["pool_index"], output["index"], output["pairs_scored"]) == ({"id": 7}, "mine", 0, 1)


def test_a_line_break_in_a_candidate_needs_json_output(run):
    pool = json.dumps({"candidates": ["a\nb"]})
    assert "a.jsonl, line 1: a candidate has a line break" in run("decode", "a.jsonl", status=1, a_jsonl=pool).err
    assert records(run("decode", "a.jsonl", "--format", "jsonl").out)[0]["text"] == "a\nb"


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("decode a.txt -n 4", "", "a.txt has 6 lines, which is not a multiple of 4"),
        ("decode a.txt -n 3 -s b.txt", "x\n" * 3, "a.txt has 6 lines (2 segments of 3), but b.txt has 3 lines"),
        ("decode a.jsonl -s b.txt", "x\n", "a.jsonl has 2 pools, but b.txt has 1 lines"),
        ("decode a.txt -n 3 -r b.txt", "x\n" * 9, "a.txt has 6 lines (2 segments of 3), but b.txt has 9 lines"),
        (
            "decode a.txt -n 3 --log-probs b.txt",
            "-1\n" * 5,
            "a.txt has 6 lines (2 segments of 3), but b.txt has 5 lines",
        ),
        ("decode a.txt b.txt", "x\n" * 5, "a.txt has 6 lines, but b.txt has 5 lines"),
        ("decode a.txt -n 3 --log-probs b.txt", "-1\n" * 4 + "nan\n-1\n", "b.txt, line 5: 'nan' is not a finite"),
        ("decode a.txt -n 3 --log-probs b.txt", "-1,5\n" * 6, "b.txt, line 1: '-1,5' is not a finite"),
        ("decode b.txt -n 2", "a\rb\r", "only a line feed ends a line"),
        ("decode a.jsonl -r b.txt", JSONL, "b.txt holds JSON Lines"),
        ("decode a.txt", "", "a.txt, line 1: not valid JSON"),
        ("decode a.jsonl -n 3", "", "a.jsonl is a pool file"),
        ("decode a.txt -n 3 --num-references 2", "", "--pseudo-references"),
        ("decode b.txt -n 1", "ok\ngrün\n".encode("latin-1"), "b.txt, line 2: byte 3 is not UTF-8"),
        ("decode b.txt -n 1", "ok\n".encode("utf-16"), "b.txt, line 1: a NUL byte, as in UTF-16"),
        ("decode b.txt -n 1 -u sbleu", "ok\n渡轮离开港口\n", "b.txt, line 2: the text is Chinese"),
        ("decode typo.txt -n 3", "", "cannot read typo.txt: No such file"),
        ("decode . -n 3", "", "cannot read .: Is a directory"),
        ("score a.txt -r b.txt", "x\n" * 5, "a.txt has 6 lines, but b.txt has 5 lines"),
        ("score b.txt", '{"candidate": "a", "reference": "a"}\n{"candidate": "a"}', 'b.txt, line 2: "reference" is'),
        ("score a.txt", "", "Give references with -r"),
    ],
)
def test_files_that_are_refused_before_any_work(arguments, content, message, run):
    result = run(*arguments.split(), status=1, a_txt=FLAT, a_jsonl=JSONL, b_txt=content)
    assert message in result.err
    assert result.out == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"candidates": ["a"], "log_probs": [NaN]}', "not a finite number"),
        ('{"candidates": ["a"], "log_probs": [-1, -2]}', "1 candidates but 2 log_probs"),
        ('{"candidates": "a"}', "list of strings"),
        ('{"candidates": null}', "list of strings"),
        ('{"candidates": ["a", 1]}', "entry 1 is 1"),
        ('{"candidates": []}', "0 entries"),
        ('{"candidates": ["a"], "pseudo_references": []}', "0 entries"),
        ('{"candidates": ["a"], "source": 5}', "source must be a string"),
        ('{"candidates": ["\\ud83d"]}', "surrogate"),
        ('{"candidates": ["a"], "candidates": ["b"]}', "appears twice"),
        ('{"candidates": ["a"], "pool_format": 2}', "upgrade"),
        ('{"hypotheses": ["a"]}', 'no "candidates" key'),
        ('["a"]', "not a JSON object"),
        ('{"candidates": ["a"', "not valid JSON"),
        pytest.param("[" * 200_000, "not valid JSON", id="nested"),
    ],
)
def test_a_bad_pool_is_named_by_its_line(line, message, run):
    result = run("decode", "a.jsonl", status=1, a_jsonl=JSONL + line)
    assert "a.jsonl, line 3: " in result.err
    assert message in result.err
    assert result.out == ""


def test_a_cut_off_gzip_file(run):
    assert (
        "cannot read a.jsonl.gz"
        in run("decode", "a.jsonl.gz", status=1, a_jsonl_gz=gzip.compress(JSONL.encode())[:-9]).err
    )


def test_a_failed_run_leaves_an_existing_output_alone(run):
    run("decode", "typo.jsonl", "-o", "out.de", status=1, out_de="precious")
    assert "also another file of this run" in run("decode", "out.de", "-n", 1, "-o", "./out.de", status=1).err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.de", "precious")]
