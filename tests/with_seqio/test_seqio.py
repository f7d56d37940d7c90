"""A corpus as a seqio Task, and Tasks and Mixtures as the trainer's data."""

import itertools

import numpy as np
import pytest
import sacrebleu

import mbr_jax
from tests.helpers import devices, logged, weights_of
from tests.number_words import NETWORK, RECIPE, flags, sentences, write_tsv

seqio = pytest.importorskip("seqio", reason="make test-seqio runs these")
from mbr_jax.integrations.seqio_tasks import TaskData, register_task  # noqa: E402

LENGTHS = {"inputs": 32, "targets": 32}


@pytest.fixture(autouse=True)
def empty_registries():
    seqio.TaskRegistry.reset()
    seqio.MixtureRegistry.reset()


def examples(name, split="train", **options):
    dataset = seqio.get_mixture_or_task(name).get_dataset(LENGTHS, split, **options)
    return [[example[side].tolist() for side in LENGTHS] for example in dataset.as_numpy_iterator()]


def text_task(name, pairs, corpus, folder, add_eos=True, target_vocabulary=None):
    """A task as users of seqio write them."""
    vocabulary = seqio.SentencePieceVocabulary(str(corpus.folder / "spiece.model"))

    @seqio.map_over_dataset
    def split(line):
        import tensorflow as tf

        return dict(zip(LENGTHS, tf.unstack(tf.strings.split(line, "\t"), 2), strict=True))

    seqio.TaskRegistry.add(
        name,
        seqio.TextLineDataSource({"train": str(write_tsv(folder / f"{name}.tsv", pairs))}),
        {
            "inputs": seqio.Feature(vocabulary, add_eos),
            "targets": seqio.Feature(target_vocabulary or vocabulary, add_eos),
        },
        [split, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
    )
    return name


def test_the_task_holds_the_corpus_as_seqio_would_tokenise_it(corpus, dev, tmp_path):
    register_task("ours", corpus.folder, dev=dev)
    text_task("theirs", sentences(1000, seed=0), corpus, tmp_path)
    assert examples("ours", shuffle=False) == examples("theirs", shuffle=False)
    assert len(examples("ours", "validation")) == 20


def test_shards_divide_the_task_and_a_seed_fixes_its_order(corpus):
    register_task("ours", corpus.folder, langs="de-en")
    shards = [examples("ours", seed=1, shard_info=seqio.ShardInfo(index, 3)) for index in range(3)]
    assert sorted(itertools.chain(*shards)) == sorted([target.tolist(), source.tolist()] for source, target in corpus)
    assert examples("ours", seed=1) == examples("ours", seed=1) != examples("ours", seed=2)


def test_the_tasks_metric_is_sacrebleus(corpus):
    (metric,) = seqio.get_mixture_or_task(register_task("ours", corpus.folder)).predict_metric_fns
    targets, predictions = ["eins zwei drei vier fünf", "acht neun"], ["eins zwei drei vier", "acht zehn"]
    assert metric(targets, predictions) == {"bleu": pytest.approx(sacrebleu.corpus_bleu(predictions, [targets]).score)}


def test_pairs_get_one_end_token_whether_or_not_the_task_adds_it(corpus, tmp_path):
    pairs = [("one two", "eins zwei")]
    for add_eos in (True, False):
        data = TaskData(text_task(f"task{add_eos}", pairs, corpus, tmp_path, add_eos), None, None)
        expected = [[*ids, 1] for ids in corpus.vocabulary.encode(pairs[0])]
        assert [side.tolist() for side in next(data.pairs(0, 0, 32))] == expected


def test_a_mixture_trains_and_resumes_exactly(corpus, tmp_path):
    tasks = register_task("ours", corpus.folder), text_task("theirs", sentences(50, seed=7), corpus, tmp_path)
    seqio.MixtureRegistry.add("both", tasks, default_rate=1.0)
    settings = RECIPE | {"task": "both", "network": NETWORK, "layout": devices(1), "log_every": 10}
    for name, steps in [("whole", 60), ("resumed", 20), ("resumed", 60)]:
        mbr_jax.train(tmp_path / name, steps=steps, **settings)
    np.testing.assert_equal(weights_of(tmp_path / "resumed"), weights_of(tmp_path / "whole"))
    assert logged(tmp_path / "whole")[-1]["loss"] < 0.5 * logged(tmp_path / "whole")[0]["loss"]


def test_the_command_imports_the_module_of_a_task(corpus, dev, run, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    module = f"from mbr_jax.integrations.seqio_tasks import register_task\nregister_task('mine', '{corpus.folder}')"
    command = "train", "--task", "mine", "--workdir", "run", "--dev", dev, *flags(steps=2)
    assert "--task-module" in run(*command, status=1, tasks_py=module).err
    run(*command, "--task-module", "tasks")
    assert mbr_jax.sample(mbr_jax.load_model("run"), ["one"], num_samples=2, max_length=4)[0].num_tokens[0] > 0


def test_a_task_with_two_vocabularies_is_refused(corpus, tmp_path):
    task = text_task("bytes", [("one", "eins")], corpus, tmp_path, target_vocabulary=seqio.ByteVocabulary())
    with pytest.raises(mbr_jax.MbrError, match="one SentencePiece vocabulary"):
        mbr_jax.train(tmp_path / "run", task=task)
