"""From bitext to a corpus."""

import csv
import gzip
import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

import mbr_jax
from mbr_jax.corpus import prepare as preparing
from mbr_jax.files.bitext import Bitext
from tests.number_words import VOCAB_SIZE, as_tsv, sentences, write_tsv

PAIRS = sentences(40, seed=5)
ENGLISH, GERMAN = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))


def texts(corpus):
    return [tuple(corpus.texts(index)) for index in range(len(corpus))]


@pytest.fixture
def prepare(run, corpus):
    def prepare(*arguments, **files):
        return run("prepare", *arguments, "--vocabulary", corpus.folder, "--langs", "en-de", "-o", "out", **files).err

    return prepare


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=20))
def test_filters_agree_with_a_plain_loop(corpus, lengths):
    pairs = [("one " * source, "zwei " * target) for source, target in [(4, 6), *lengths]]
    encode = sentencepiece.SentencePieceProcessor(str(corpus.folder / "spiece.model")).encode
    kept, dropped = [], {"empty": 0, "too long": 0, "by length ratio": 0}
    for source, target in ((encode(source), encode(target)) for source, target in pairs):
        if not source or not target:
            dropped["empty"] += 1
        elif len(source) > 7 or len(target) > 7:
            dropped["too long"] += 1
        elif 2 * len(source) > 3 * len(target) or 2 * len(target) > 3 * len(source):
            dropped["by length ratio"] += 1
        else:
            kept.append([[*source, 1], [*target, 1]])
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparing, "CHUNK", 3)
        file = write_tsv(Path(folder, "a.tsv"), pairs)
        made = mbr_jax.prepare(file, Path(folder, "out"), langs="en-de", vocabulary=corpus.folder, max_tokens=7)
        assert [[side.tolist() for side in pair] for pair in made] == kept
        assert made.summary["dropped"] == dropped


def test_the_default_filters_are_the_papers(prepare):
    pairs = [("one " * source, "eins " * target) for source, target in [(250, 250), (251, 250), (2, 3), (7, 4), (0, 1)]]
    report = prepare("a.tsv", a_tsv=as_tsv(pairs))
    assert "Kept 2 of 5 pairs" in report
    assert "1 with an empty side, 1 over 250 tokens, 1 with a length ratio over 1.5" in report


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        ("a.en a.de", {"a_en": ENGLISH, "a_de": GERMAN}),
        ("a.en.gz a.de", {"a_en_gz": gzip.compress(ENGLISH.encode()), "a_de": GERMAN + "\n\n"}),
        ("a.en a.de", {"a_en": "\ufeff" + ENGLISH.replace("\n", "\r\n"), "a_de": GERMAN.rstrip()}),
        ("a.en a.de", {"a_en": ENGLISH.replace(" ", "\u00a0"), "a_de": unicodedata.normalize("NFD", GERMAN)}),
        ("a.tsv.gz", {"a_tsv_gz": gzip.compress(as_tsv(PAIRS).encode())}),
        ("a.txt", {"a_txt": as_tsv(PAIRS).replace("\n", "\t\r\n")}),
        ("a.tsv b.tsv", {"a_tsv": as_tsv(PAIRS[:7]), "b_tsv": as_tsv(PAIRS[7:])}),
        ("a.tsv --columns 3 2", {"a_tsv": "".join(f"0.9\t{de}\t{en}\turl\n" for en, de in PAIRS)}),
    ],
)
def test_every_form_of_bitext_gives_the_same_corpus(arguments, files, prepare):
    prepare(*arguments.split(), **files)
    assert texts(mbr_jax.Corpus("out")) == PAIRS


@pytest.mark.parametrize(
    ("arguments", "files", "messages"),
    [
        ("a.en a.de", {"a_en": ENGLISH, "a_de": GERMAN + "elf\n"}, ["a.en", "40", "a.de", "41"]),
        ("a.en a.de b.en", {"a_en": ENGLISH, "a_de": GERMAN, "b_en": ENGLISH}, ["b.en has no translation"]),
        ("a.en", {"a_en": ENGLISH}, ["a.en", "line 1", "target file"]),
        ("a.tsv", {"a_tsv": "one\teins\ntwo\tzwei\tdrei\n"}, ["a.tsv", "line 2", "--columns"]),
        ("a.tsv", {"a_tsv": "one\teins\nfive\tfünf\n".encode("latin-1")}, ["a.tsv", "line 2", "UTF-8"]),
        ("a.tsv", {"a_tsv": ""}, ["no pairs"]),
        ("a.tsv", {"a_tsv": "one\teins zwei drei\n"}, ["no pair is left", "1 by length ratio"]),
        ("a.tsv --vocab-size 500", {"a_tsv": "one\teins\n"}, ["368 pieces", "500"]),
        ("a.de a.en", {"a_en": ENGLISH, "a_de": GERMAN}, ["a.de comes before a.en"]),
        ("a.tsv", {"a_tsv": "one two\tодин два\n"}, ["other languages"]),
    ],
)
def test_bad_bitext_gets_its_cause_and_leaves_nothing(arguments, files, messages, prepare):
    error = prepare(*arguments.split(), status=1, **files)
    assert all(message in error for message in messages), error
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("quoting", [None, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("text", ["Go.", 'He said "go".', '"Go", he said, "go"'])
def test_quotes_in_tsv_survive_raw_files_and_spreadsheets(text, quoting, tmp_path):
    pairs = [('"Yes"', '"Ja"'), (text, "Geh.")]
    write_tsv(tmp_path / "a.tsv", pairs)
    if quoting is not None:
        with open(tmp_path / "a.tsv", "w", newline="") as file:
            csv.writer(file, "excel-tab", quoting=quoting).writerows(pairs)
    assert list(Bitext(tmp_path / "a.tsv")) == pairs


def test_an_existing_folder_is_not_overwritten(prepare):
    prepare("a.tsv", a_tsv=as_tsv(PAIRS))
    assert "exists" in prepare("a.tsv", status=1, a_tsv=as_tsv(PAIRS[:3]))
    assert len(mbr_jax.Corpus("out")) == len(PAIRS)


def test_a_vocabulary_larger_than_the_text_names_a_size_that_works(run):
    command = "prepare", "a.tsv", "--langs", "en-de", "-o", "out"
    most = run(*command, status=1, a_tsv=as_tsv(PAIRS)).err.split("has only ")[1].split()[0]
    run(*command, "--vocab-size", most)
    assert len(mbr_jax.Corpus("out").vocabulary) == int(most)


@given(st.text(st.characters(categories=["Lu", "Ll", "Lo", "N", "P", "Sc", "Sm"]), min_size=1))
def test_the_vocabulary_spells_text_that_it_has_not_seen(corpus, text):
    assert len(corpus.vocabulary) == VOCAB_SIZE
    assert corpus.vocabulary.decode(corpus.vocabulary.encode([text])) == [text]


def test_a_corpus_serves_both_directions(corpus):
    assert corpus.towards("de-en").texts(3) == corpus.texts(3)[::-1]
    with pytest.raises(mbr_jax.MbrError, match="en-de, not en-fr"):
        corpus.towards("en-fr")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tokens.bin", lambda data: data[:-2], "tokens.bin"),
        ("offsets.bin", lambda data: data[:-8], "offsets.bin"),
        ("corpus.json", lambda data: json.dumps(json.loads(data) | {"corpus_format": 2}).encode(), "upgrade"),
        ("spiece.model", lambda data: data.replace(b"zwei", b"zwoo"), "not the vocabulary"),
    ],
)
def test_a_damaged_corpus_is_refused(name, change, message, corpus, tmp_path):
    file = shutil.copytree(corpus.folder, tmp_path / "copy") / name
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(mbr_jax.MbrError, match=message):
        mbr_jax.Corpus(file.parent)
