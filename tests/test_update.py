"""One step of training: packing, the loss, its gradient and the optimiser."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.layers import product
from mbr_jax.nn.mode import INFERENCE, Mode
from mbr_jax.nn.norm import standardised
from mbr_jax.nn.parameters import Skeleton, parameters_of
from mbr_jax.recipes import Optimization
from mbr_jax.training.forced import log_probs
from mbr_jax.training.likelihood import translation_loss
from mbr_jax.training.optimizer import State, learning_rate
from mbr_jax.training.update import Updater
from tests.helpers import devices, forced_log_probs, toy_model
from tests.number_words import NETWORK

pytest.importorskip("grain")
from mbr_jax.training.packing import packed

VOCAB_SIZE = 24


def random_pairs(count, longest=7):
    generator = np.random.default_rng(0)
    sides = [[*generator.integers(2, VOCAB_SIZE, generator.integers(1, longest)).tolist(), 1] for _ in range(2 * count)]
    return list(zip(sides[::2], sides[1::2], strict=True))


def first_batch(pairs, rows, length):
    return next(packed(iter(pairs), rows, length))


def unpacked(batch):
    pairs = []
    for row, numbers in enumerate(batch.targets.sentences):
        for number in range(1, numbers.max() + 1):
            masks = [side.sentences[row] == number for side in batch]
            for side, mask in zip(batch, masks, strict=True):
                assert side.positions[row][mask].tolist() == list(range(mask.sum()))
            pairs.append(tuple(side.tokens[row][mask].tolist() for side, mask in zip(batch, masks, strict=True)))
    return pairs


@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 8)), min_size=1, max_size=40), st.integers(1, 4))
def test_each_batch_is_the_next_run_of_pairs(lengths, rows):
    pairs = [([number] * source, [number] * target) for number, (source, target) in enumerate(lengths, 1)]
    batches = [sorted(unpacked(batch)) for batch in packed(iter(pairs), rows, 8)]
    assert list(itertools.chain(*batches)) == pairs


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_packed_loss_is_that_of_each_pair_alone(smoothing):
    model, batch = toy_model(VOCAB_SIZE), first_batch(random_pairs(30), rows=3, length=20)
    pairs, expected = unpacked(batch), 0.0
    for source, target in pairs:
        wanted = (1 - smoothing) * np.eye(VOCAB_SIZE)[target] + smoothing / VOCAB_SIZE
        expected -= (wanted * forced_log_probs(model, source, [[*target, *[0] * 7][:7]])[0, : len(target)]).sum()
    loss = jax.jit(lambda network: translation_loss(network(), batch, INFERENCE, smoothing=smoothing))
    sums = loss(model.network.on(jax.devices()[0]))
    assert len(pairs) > 6
    assert (sums["examples"], sums["tokens"]) == (len(pairs), sum(len(target) for _, target in pairs))
    assert sums["loss"] == pytest.approx(expected, rel=1e-5)


def test_forced_scores_keep_their_order_across_lengths_and_devices():
    model, pairs = toy_model(VOCAB_SIZE), random_pairs(6, longest=14)
    expected = [forced_log_probs(model, s, [t])[0, range(len(t)), t].sum() for s, t in pairs]
    np.testing.assert_allclose(log_probs(model.network, pairs, devices(3)), expected, rtol=1e-5)


def test_the_gradient_of_a_product_is_jaxs_own():
    x, kernel = (jax.random.normal(jax.random.key(0), shape) for shape in [(2, 3, 4), (4, 5)])
    ours = jax.grad(lambda *both: jnp.sin(product(*both, "float32")).sum(), (0, 1))(x, kernel)
    plain = jax.grad(lambda *both: jnp.sin(jnp.matmul(*both, precision="highest")).sum(), (0, 1))(x, kernel)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), ours, plain)


@pytest.mark.parametrize(("centre", "layer"), [(True, nnx.LayerNorm), (False, nnx.RMSNorm)])
def test_the_gradient_of_a_norm_is_that_of_flaxs(centre, layer):
    x, flax = jax.random.normal(jax.random.key(0), (3, 5)) + 1, layer(5, epsilon=0.1, rngs=nnx.Rngs(0))
    ours = jax.grad(lambda x: jnp.sin(standardised(x, centre, 0.1)).sum())(x)
    np.testing.assert_allclose(ours, jax.grad(lambda x: jnp.sin(flax(x)).sum())(x), atol=1e-5)


def test_dropout_is_unbiased_and_independent_between_rows_and_places():
    mode, ones = Mode(keys=np.random.SeedSequence(0).generate_state(2), dropout=0.25), np.ones((2, 200, 200))
    masks = np.concatenate([mode.at(0).drop(ones), mode.at(1).drop(ones)]).reshape(4, -1)
    np.testing.assert_allclose((masks == 0).mean(axis=1), 0.25, atol=0.01)
    np.testing.assert_allclose(masks.mean(axis=1), 1, atol=0.015)
    np.testing.assert_allclose(np.corrcoef([*masks, np.roll(masks[0], 1)]), np.eye(5), atol=0.02)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("inverse-sqrt", [0.25, 1, 2 / 3, 0.5]), ("linear", [0.25, 1, 8 / 13, 1 / 13]), ("constant", [0.25, 1, 1, 1])],
)
def test_schedules(schedule, rates):
    options = Optimization(steps=16, warmup_steps=4, learning_rate=1.0, schedule=schedule)
    assert [learning_rate(step - 1, options) for step in (1, 4, 9, 16)] == pytest.approx(rates)


def test_the_optimiser_is_adamw_with_clipping():
    options = Optimization(learning_rate=0.1, warmup_steps=0, schedule="constant", weight_decay=0.5)
    names, weights, mean, variance = ("a.kernel", "a.bias"), np.array([1.0, -2.0]), 0, 0
    state = State.of(dict(zip(names, jnp.float32(weights), strict=True)))
    for step, gradient in enumerate(np.array([[3.0, 4.0], [0.1, -0.2], [-1.0, 2.0]]), 1):
        state = state.after(dict(zip(names, jnp.float32(gradient), strict=True)), options)
        gradient /= max(np.linalg.norm(gradient), 1)
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.98 * variance + 0.02 * gradient**2
        weights -= 0.1 * (mean / (1 - 0.9**step) / np.sqrt(variance / (1 - 0.98**step)) + [0.5, 0] * weights)
    np.testing.assert_allclose([state.parameters[name] for name in names], weights, rtol=1e-5)


@functools.cache
def one_step(count, precision="float32", **settings):
    """After the first step, Adam's mean is a tenth of the gradient."""
    build = functools.partial(EncoderDecoder, TransformerConfig.of(NETWORK, VOCAB_SIZE, precision))
    weights = parameters_of(EncoderDecoder(TransformerConfig.of(NETWORK, VOCAB_SIZE), nnx.Rngs(0)))
    batch = first_batch(random_pairs(60), rows=7, length=16)
    update = Updater(Skeleton(build), translation_loss, Optimization(clip_norm=0, **settings), batch, devices(count))
    state, sums = update(update.begin(weights), [batch], 0)
    gradient = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state.mean)])
    return state, {name: float(series[0]) for name, series in sums.items()}, gradient


@pytest.mark.parametrize(
    ("count", "settings"),
    [(1, {"pass_tokens": 32}), (1, {"remat": True}), (4, {}), (4, {"shard_parameters": True, "pass_tokens": 16})],
)
def test_passes_rematerialisation_and_sharding_leave_the_gradient_alone(count, settings):
    (_, expected, plain), (_, sums, gradient) = one_step(1), one_step(count, **settings)
    assert sums == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(gradient, plain, atol=1e-7)


def test_sharded_parameters_take_a_quarter_of_the_memory_on_each_of_four_devices():
    leaves = jax.tree.leaves(one_step(4, shard_parameters=True, pass_tokens=16)[0])
    assert sum(leaf.addressable_data(0).size for leaf in leaves) < 0.28 * sum(leaf.size for leaf in leaves)


def test_bfloat16_gives_nearly_the_same_gradient_in_float32():
    state, _, gradient = one_step(1, "bfloat16")
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state[1:])} == {"float32"}
    assert 0 < np.linalg.norm(gradient - one_step(1)[2]) < 0.1 * np.linalg.norm(gradient)
