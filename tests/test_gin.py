"""Gin files reach the same settings as flags."""

import pytest

from mbr_jax.cli.settings import Settings
from tests.helpers import DATA, ROOT, records

pytest.importorskip("gin")
from mbr_jax.cli.gin_files import read_gin

FLAT = "ein Baum\ndas Haus ist rot\ndas Haus\n"


@pytest.mark.parametrize("config", sorted(path.name for path in (ROOT / "configs").glob("*.gin")))
def test_packaged_configs_load_from_any_folder(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = read_gin([f"configs/{config}"], ["--gin.files.input=news.en"])
    assert Settings.of(groups).files.input == ["news.en"]


def test_the_papers_setting():
    settings = Settings.of(read_gin(["configs/paper.gin"], ["--gin.files.input=news.en"]))
    assert (settings.generation.method, settings.generation.count) == ("ancestral", 1000)
    assert (settings.utility, settings.decoding.algorithm) == ({"name": "bleurt"}, "exact")


def test_a_whole_run_from_gin_is_the_run_from_flags(run):
    config = f"""
include 'configs/paper.gin'
files.input = 'news.en'
files.format = 'jsonl'
load_model.name = %MODEL
load_model.langs = 'en-de'
load_utility.checkpoint = '{DATA / "bert"}'
sample.max_length = 10
"""
    overrides = f"--gin.MODEL='{DATA / 't5'}'", "--gin.sample.num_samples=6"
    from_gin = run("translate", "--gin_file=run.gin", *overrides, run_gin=config, news_en="Heavy rain.\n").out
    flags = "--langs en-de -n 6 --sampling ancestral --max-length 10 -u bleurt --format jsonl"
    assert from_gin == run("translate", "news.en", "-m", DATA / "t5", "--checkpoint", DATA / "bert", *flags.split()).out


def test_flags_beat_overrides_which_beat_files(run):
    def utility(*arguments):
        files = {"a_txt": FLAT, "run_gin": "\ufeffload_utility.name = 'sbleu'\r\nfiles.num_candidates = 3\r\n"}
        output = run("decode", "a.txt", "--gin_file", "run.gin", "--format", "jsonl", *arguments, **files).out
        return records(output)[0]["signature"].split("|")[0]

    assert utility() == "utility:sbleu"
    assert utility("--gin.load_utility.name=chrf++") == "utility:chrf++"
    assert utility("-u", "chrf", "--gin.load_utility.name=chrf++") == "utility:chrf"


@pytest.mark.parametrize("value", ["2021.de", "/data/x-1.en", "a b", "'quoted'"])
def test_a_string_needs_no_quotes_on_the_command_line(value):
    assert read_gin([], [f"--gin.files.input={value}"])["files"] == {"input": value.strip("'")}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--gin_file=typo.gin", "typo.gin"),
        ("--gin_file=bad.gin", "line 2"),
        ("--gin.decode.nbets=2", "nbets"),
        ("--gin.decode.nbest=two", "nbest must be a whole number"),
        ("--gin.decode.exclude_self=false", "True or False"),
        ("--gin.load_utility.lowercase=false", "True or False"),
        ("--gin.decode.nbest=%UNSET", "gin"),
        ("--gin.NBEST=2", "NBEST"),
        ("--gin.decode.nbest", "=VALUE"),
    ],
)
def test_gin_mistakes_get_a_message(argument, message, run):
    files = {"a_txt": FLAT, "bad_gin": "decode.nbest = 2\ndecode.algorithm = exact\n"}
    assert message in run("decode", "a.txt", "-n", 3, argument, status=1, **files).err
