import collections
import functools
import itertools
import json
import logging
import shutil

import filelock
import numpy as np
import pytest
import tokenizers
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

import mbr_jax
from mbr_jax.api import synthesis
from mbr_jax.api.synthesis import synthesize
from mbr_jax.checkpoints.bert import describe_bert
from mbr_jax.checkpoints.classifier import class_names, load_classifier
from mbr_jax.checkpoints.folder import find_folder
from mbr_jax.checkpoints.masked_lm import load_masked_lm, mask_id
from mbr_jax.errors import MbrError
from mbr_jax.synthesis import journal
from mbr_jax.synthesis.draws import drop_words, masked_words, methods_of, randomness
from mbr_jax.synthesis.entailment import Entailment, class_order
from mbr_jax.synthesis.filling import MaskFiller
from mbr_jax.synthesis.pivot import Translator
from mbr_jax.synthesis.similarity import Overlap, bertscore
from mbr_jax.synthesis.words import Speller
from mbr_jax.synthetic import SIGNALS, Synthesis
from mbr_jax.tokenizers.json_file import JsonTokenizer
from mbr_jax.training.forced import log_probs
from tests.helpers import DATA, SACREBLEU, devices, records

HOME, METRICS = DATA / "synthesis", DATA / "metrics"
EXPECTED = json.loads((HOME / "expected.json").read_text())
REFERENCES, CANDIDATES = zip(*EXPECTED["pairs"], strict=True)
LINES = ["The road is new.", "", "She has a frog, Ёж.", "rain " * 40, " The road is new.\t", "\u200b", "Heavy rain"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    translator = shutil.copytree(DATA / "t5", tmp_path_factory.mktemp("models") / "t5")
    tasks = {
        f"translation_{a}_to_{b}": {"prefix": f"{a} {b} "} for p in ("fr", "de") for a, b in (("en", p), (p, "en"))
    }
    config = json.loads((translator / "config.json").read_text()) | {"task_specific_params": tasks}
    (translator / "config.json").write_text(json.dumps(config))
    return {
        **dict.fromkeys(("masked_lm", "bertscore_model"), METRICS / "bert"),
        **dict.fromkeys(("forward_model", "backward_model"), translator),
        "entailment_model": HOME / "bart",
        "translation_beam_size": 1,
        "beam_size": 4,
        "drop_rate": 0.5,
        "max_tokens": 30,
        "chunk_lines": 3,
        "layout": devices(1),
    }


@pytest.fixture(scope="module")
def finished(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "in.txt").write_text("\n".join(LINES), "utf-8")
    synthesize(folder / "in.txt", folder / "out.jsonl", **settings)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    """The input and output of a finished run."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path / "in.txt", tmp_path / "out.jsonl"


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(synthesis, "load_models", lambda *_: pytest.fail("models were loaded"))


@pytest.mark.parametrize(("name", "num_devices"), [("bert", 1), ("roberta", 3)])
def test_mask_filling_matches_a_beam_search_over_transformers(name, num_devices):
    bert, cases = describe_bert(folder := find_folder(METRICS / name), "float32"), EXPECTED["filling"][name]
    filler = MaskFiller(bert, load_masked_lm(folder, bert), 4, devices(num_devices))
    for case in cases:
        assert [token for word in filler.speller.words(case["text"]) for token in word.tokens] == case["tokens"][1:-1]
    found = filler.search([np.array(case["tokens"]) for case in cases], [case["masks"] for case in cases])
    assert [beams.tolist() for beams in found] == [case["beams"] for case in cases]


def test_xlm_r_has_its_mask_without_a_tokenizer_json(tmp_path):
    bare = shutil.copytree(METRICS / "xlmr", tmp_path / "xlmr", ignore=shutil.ignore_patterns("tokenizer*"))
    whole = describe_bert(find_folder(METRICS / "xlmr"), "float32")
    assert mask_id(describe_bert(find_folder(bare), "float32")) == whole.tokenizer.id_of("<mask>")


@pytest.mark.parametrize("name", ["bert", "roberta", "bart"])
def test_entailment_matches_transformers_in_any_order_of_classes(name):
    folder = find_folder(HOME / name)
    entailment = Entailment(load_classifier(folder, "float32"), class_order(class_names(folder)), name)
    probabilities, cut = entailment([*REFERENCES, "rain " * 99], [*CANDIDATES, ""], devices(2))
    np.testing.assert_allclose(probabilities[:-1], EXPECTED["entailment"][name], atol=1e-5)
    assert cut.tolist() == [False] * len(REFERENCES) + [True]


def test_bertscore_matches_its_package():
    utility = mbr_jax.load_utility("bertscore", checkpoint=METRICS / "bert", alpha=0, precision="float32")
    scores, _ = bertscore(utility, [*REFERENCES, "a"], [*CANDIDATES, ""], devices(1))
    np.testing.assert_allclose(scores, [*EXPECTED["bertscore"], [0, 0, 0]], atol=1e-5)


@pytest.mark.parametrize("name", ["marian_multi", "nllb"])
def test_forced_scores_follow_a_models_own_opening_and_vocabulary(name):
    model = mbr_jax.load_model(DATA / "translators/published" / name, langs="en-de", precision="float32")
    cases = [c for c in records((DATA / "translators/expected.jsonl").read_text("utf-8")) if c["model"] == name]
    pairs = [(case["source_ids"], case["target_ids"]) for case in cases]
    found = log_probs(model.network, pairs, devices(1), opening=model.opening)
    np.testing.assert_allclose(found, [sum(case["log_probs"]) for case in cases], rtol=1e-4)
    assert model.encode_target(model.decode([pairs[0][1]])[0]) == pairs[0][1]


@pytest.mark.parametrize("order", [1, 2])
def test_rouge_matches_a_plain_count(order):
    def ngrams(text):
        words = Tokenizer13a()(text.lower()).split()
        return collections.Counter(zip(*(words[start:] for start in range(order)), strict=False))

    pairs = [("The cat, the cat.", "the cat the cat the cat"), ("a b", ""), ("a b c", "a b c"), ("a", "b c")]
    for found, pair in zip(Overlap("en", order).rouge(*zip(*pairs, strict=True)), pairs, strict=True):
        reference, candidate = map(ngrams, pair)
        p, r = ((reference & candidate).total() / max(side.total(), 1) for side in (candidate, reference))
        np.testing.assert_allclose(found, [p, r, p and 2 * p * r / (p + r)])


@pytest.mark.parametrize("name", ["bert", "roberta", "xlmr"])
def test_words_that_are_not_replaced_keep_their_spelling(name):
    speller = Speller(describe_bert(find_folder(METRICS / name), "float32").tokenizer)
    words = speller.words(text := 'Ёж  "don\'t" (1,5\u00a0km) [MASK] <s> 船在 road cafe\u0301.')
    assert speller.spell(words, {place: word.tokens for place, word in enumerate(words)}) == text
    place, new = [word.text for word in words].index("road"), speller.words("a rain")[1].tokens
    assert speller.spell(words, {place: new}) == text.replace("road", "rain")


@pytest.mark.parametrize(
    ("place", "piece", "expected"),
    [
        (1, "##s", 'its "red" (a-b).'),
        (1, ",", 'it, "red" (a-b).'),
        (3, "big", 'it is "big" (a-b).'),
        (0, '"', '"is "red" (a-b).'),
        (7, "big", 'it is "red" (a big b).'),
        (10, "big", 'it is "red" (a-b) big'),
    ],
)
def test_filled_word_pieces_are_spaced_as_text_is(place, piece, expected):
    pieces = ["[UNK]", "[CLS]", "[SEP]", "it", "is", "red", "big", "a", "b", "##s", *'",.()-']
    model = tokenizers.BertWordPieceTokenizer({name: index for index, name in enumerate(pieces)})
    speller = Speller(JsonTokenizer(model.to_str()))
    assert speller.spell(speller.words('it is "red" (a-b).'), {place: [pieces.index(piece)]}) == expected


def test_masks_cover_whole_words_within_their_limit():
    sizes = [1, 2, 20, 1, 1, 3] + [1] * 20
    for method in ("scattered", "span"):
        drawn = [masked_words(sizes, method, 15, randomness(0, line, method)) for line in range(600)]
        assert {sum(sizes[word] for word in words) for words in drawn} == set(range(1, 16))
        assert set().union(*drawn) == set(range(len(sizes))) - {2}
        assert all(words[-1] - words[0] < len(words) for words in drawn) == (method == "span")
        assert masked_words([20], method, 15, randomness(0, 1, method)) == []


def test_the_number_of_dropped_words_is_uniform():
    kept = [drop_words("a b c d", randomness(0, line, "drop")).split() for line in range(2000)]
    assert all(words == sorted(words) for words in kept)
    np.testing.assert_allclose(np.bincount([len(words) for words in kept]) / 2000, [0.25] * 4, atol=0.04)


def test_lines_can_share_out_the_methods():
    drawn = collections.Counter(tuple(methods_of(line, Synthesis(methods_per_line=1))) for line in range(300))
    assert sorted(drawn) == [("backtranslation",), ("scattered",), ("span",)] and min(drawn.values()) > 70


def test_each_sentence_gets_each_method_and_each_pair_each_signal(finished):
    pairs = records((finished / "out.jsonl").read_text("utf-8"))
    whole = [(pair["line"], pair["method"]) for pair in pairs if not pair["dropped"]]
    assert whole == [(line, method) for line in (1, 3, 5, 7) for method in ("scattered", "span", "backtranslation")]
    assert len(whole) < len(pairs)
    for before, pair in zip([None, *pairs], pairs, strict=False):
        assert list(pair) == ["synthetic_format", "line", "reference", "candidate", "method", "dropped", *SIGNALS]
        assert {name: len(pair[name]) for name in SIGNALS} == SIGNALS
        assert pair["candidate"] != pair["reference"] == LINES[pair["line"] - 1].strip()
        assert pair["backtranslated"] == ([0, 1] if pair["method"] == "backtranslation" else [1, 0])
        bleu = SACREBLEU["sbleu"].sentence_score(pair["candidate"], [pair["reference"]]).score
        assert pair["bleu"] == pytest.approx([bleu / 100], abs=1e-5)
        if pair["dropped"]:
            assert collections.Counter(pair["candidate"].split()) < collections.Counter(before["candidate"].split())


def test_round_trips_and_likelihoods_match_single_translations(finished, settings):
    def translate(text, langs):
        model = models[langs]
        options = {"beam_size": 1, "max_length": 2 * len(model.encode(text)) + 8, "batch_size": 256}
        return mbr_jax.sample(model, [text], layout=devices(1), **options)[0].candidates[0]

    def likelihood(text, given, pivot):
        model = models[f"{pivot}-en"]
        source, target = model.framed(translate(given, f"en-{pivot}")), [*model.tokenizer.encode([text])[0], 1]
        return log_probs(model.network, [(source, target)], devices(1))[0] / len(target)

    models = {p: mbr_jax.load_model(settings["forward_model"], langs=p) for p in ("en-fr", "fr-en", "en-de", "de-en")}
    pair = next(p for p in records((finished / "out.jsonl").read_text("utf-8")) if p["method"] == "backtranslation")
    texts = pair["candidate"], pair["reference"]
    assert texts[0] == translate(translate(texts[1], "en-de"), "de-en")
    expected = [likelihood(*texts[::way], pivot) for pivot in ("fr", "de") for way in (1, -1)]
    np.testing.assert_allclose(pair["likelihood"], expected, atol=1e-4)


def test_a_text_that_a_translator_cannot_read_is_cut_and_noted(t5):
    translator, text = Translator(t5, 1, devices(1)), "the rain " * 400
    assert 500 < len(t5.encode(translator.fitted(text))) <= 512 and translator.cut == {text}


def test_a_finished_run_only_reports(copy, settings, no_models, caplog):
    before = copy[1].read_bytes()
    with caplog.at_level(logging.WARNING, "mbr_jax"):
        assert synthesize(*copy, **settings) == before.count(b"\n")
    assert copy[1].read_bytes() == before
    assert "Blank lines, left out: 2." in caplog.text and "than a model takes: 1." in caplog.text


def test_a_torn_output_resumes_to_the_same_bytes(copy, settings):
    whole = copy[1].read_bytes()
    copy[1].write_bytes(whole[:-50])
    assert synthesize(*copy, **settings) == whole.count(b"\n")
    assert copy[1].read_bytes() == whole


def test_a_kill_at_any_byte_resumes_to_the_same_bytes(copy, settings, monkeypatch):
    whole, notes = copy[1].read_bytes(), copy[1].with_suffix(".jsonl.synthesis")
    pairs, noted, real_write = records(whole.decode()), notes.read_bytes(), journal._write_at

    def replay(lines):
        counts = json.loads(noted.splitlines()[1 + lines[0][0] // 3])["counts"]
        return [pair for pair in pairs if pair["line"] in dict(lines)], counts

    def dying_write(size, path, offset, data):
        nonlocal writes_left
        if (writes_left := writes_left - 1) < 0:
            real_write(path, offset, data[:size])
            raise KeyboardInterrupt
        return real_write(path, offset, data)

    monkeypatch.setattr(synthesis, "load_models", lambda *_: None)
    monkeypatch.setattr(synthesis, "Synthesizer", lambda *_: replay)
    for writes, size in itertools.product(range(7), (0, 9, -1, None)):
        writes_left = writes
        copy[1].unlink()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(journal, "_write_at", functools.partial(dying_write, size))
            synthesize(*copy, **settings)
        assert synthesize(*copy, **settings) == len(pairs)
        assert (copy[1].read_bytes(), notes.read_bytes()) == (whole, noted)


def test_pairs_depend_on_the_line_and_not_on_its_neighbours(finished, settings, tmp_path):
    def texts(folder):
        pairs = records((folder / "out.jsonl").read_text("utf-8"))
        return [pair["candidate"] for pair in pairs if pair["line"] == 3 and pair["method"] == "span"]

    (tmp_path / "in.txt").write_text(f"\n\n{LINES[2]}\n", "utf-8")
    changes = {"methods": ["span"], "beams_kept": 3, "chunk_lines": 2}
    synthesize(tmp_path / "in.txt", tmp_path / "out.jsonl", **settings | changes)
    assert texts(tmp_path)[: len(texts(finished))] == texts(finished)
    assert (tmp_path / "out.jsonl").read_text("utf-8").count('"dropped": false') == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda input, output: input.write_text("Another."), "made from other sentences"),
        (lambda input, output: output.with_suffix(".jsonl.synthesis").unlink(), "no journal"),
        (lambda input, output: output.with_suffix(".jsonl.synthesis").write_text("mine"), "is another file"),
        (lambda input, output: output.write_text("mine"), "did not write"),
        (lambda input, output: output.write_bytes(output.read_bytes() * 2), "did not write"),
        (lambda input, output: output.write_bytes(output.read_bytes().replace(b"road", b"toad")), "was changed"),
        (lambda input, output: {"seed": 1}, "seed was 0, and is now 1"),
    ],
)
def test_the_work_of_anything_else_is_left_alone(copy, settings, no_models, change, message):
    changes = change(*copy)
    before = copy[1].read_bytes()
    with pytest.raises(MbrError, match=message):
        synthesize(*copy, **settings | (changes if isinstance(changes, dict) else {}))
    assert copy[1].read_bytes() == before


def test_two_runs_cannot_share_an_output(copy, settings, no_models):
    (link := copy[1].with_name("link.jsonl")).symlink_to(copy[1])
    with filelock.FileLock(f"{copy[1]}.synthesis.lock"), pytest.raises(MbrError, match="another run"):
        synthesize(copy[0], link, **settings)


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        (b"fine\ncaf\xe9\n", "out.jsonl", r"in\.txt, line 2: byte 4 is not UTF-8"),
        (b"one\rtwo\r", "out.jsonl", r"in\.txt, line 1: a carriage return"),
        (b" \n\n", "out.jsonl", "has no sentences"),
        (b"fine\n", "in.txt", "also another file"),
        (b"fine\n", "out.jsonl.gz", "plain, uncompressed file"),
        (b"fine\n", "nowhere/out.jsonl", "folder that exists"),
    ],
)
def test_bad_files_are_refused_before_any_model_is_loaded(tmp_path, no_models, content, output, message):
    (tmp_path / "in.txt").write_bytes(content)
    with pytest.raises(MbrError, match=message):
        synthesize(tmp_path / "in.txt", tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": "span"}, "must be a list"),
        ({"methods": ["span", "span"]}, "only once"),
        ({"beams_kept": 9}, "beams_kept must be"),
        ({"pivots": ["de", "en"]}, "three different"),
        ({"forward_model": []}, "one for each pivot"),
        ({"entailment_model": DATA / "bert"}, "entailment_model .*id2label"),
        ({"masked_lm": HOME / "bert"}, "masked_lm .*no head"),
        ({"backward_model": DATA / "t5"}, "backward_model .*does not know fr-en"),
    ],
)
def test_bad_settings_are_named_and_leave_no_output(settings, tmp_path, changes, message):
    (tmp_path / "in.txt").write_text("Fine.\n")
    with pytest.raises(MbrError, match=message):
        synthesize(tmp_path / "in.txt", tmp_path / "out.jsonl", **settings | changes)
    assert not (tmp_path / "out.jsonl").exists()
