"""Our side of the GPU benchmarks, shrunk until it is quick."""

import pytest

from benchmarks import cases, ours, training

TINY = {"width": 16, "hidden_size": 32, "num_heads": 2, "num_layers": 1}


def test_random_bleurt_scores_every_pair():
    pool = ["5 6 7", "8 9"]
    result = ours.random_bleurt(
        cases.REMBERT | TINY | {"vocab_size": 10, "head_size": 8, "embedding_size": 8}, [], [pool]
    )
    assert len({score for row in result["corner"] for score in row}) == 4


def test_random_sampling_counts_tokens():
    shape = cases.BIG | TINY | {"vocab_size": 300, "num_decoder_layers": 1}
    assert ours.random_sampling(shape, ["5 6"], ["7 8"], num_samples=3, max_length=4)["rate"] > 0


def test_random_steps_count_the_flops_of_real_tokens():
    shape = cases.BIG | TINY | {"vocab_size": 300, "num_decoder_layers": 1}
    result = training.random_steps(shape, length=31, batch_tokens=256, steps=1)
    # Six for each weight and token: three attentions, two feed-forward layers and the output layer.
    dense = 6 * (3 * 4 * 16 * 16 + 2 * 2 * 16 * 32 + 16 * 300)
    attention = 6 * 2 * 16 * (31 + 31 / 2 + 31)
    assert result["gflops"] * 1e9 / result["rate"] == pytest.approx(dense + attention)
