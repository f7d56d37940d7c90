"""Lets t5x train our network. It imports neither t5x nor TensorFlow; `gin/t5x/model.gin` does the wiring."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from flax.linen.partitioning import AxisMetadata
from jaxtyping import Array, Float, Int

from mbr_jax.checkpoints.native import describe
from mbr_jax.devices import resolve_precision
from mbr_jax.errors import MbrError, located
from mbr_jax.nn.config import TransformerConfig
from mbr_jax.nn.encoder_decoder import EncoderDecoder
from mbr_jax.nn.mode import Mode
from mbr_jax.nn.parameters import Skeleton, logical_axes, parameters_of
from mbr_jax.nn.rows import Rows
from mbr_jax.recipes import Architecture, Optimization
from mbr_jax.tokenizers.sentencepiece import SentencePiece


class Transformer:
    """The `module` of t5x's `EncoderDecoderModel`, for training and scoring. `mbr-jax translate` does the decoding.

    It writes the vocabulary and the network's settings into `model_dir`, where `load_model` looks for them.
    """

    def __init__(
        self,
        network: Architecture,
        vocabulary: Any,
        model_dir: str | os.PathLike[str],
        langs: str | None = None,
        dropout: float = Optimization.dropout,
        precision: str | None = None,
        remat: bool = False,
    ):
        """`vocabulary` is a `seqio.SentencePieceVocabulary`."""
        pieces = SentencePiece(vocabulary.sp_model)
        self._config = TransformerConfig.of(network, len(pieces))
        running = TransformerConfig.of(network, len(pieces), resolve_precision(precision))
        self._skeleton = Skeleton(functools.partial(EncoderDecoder, running))
        self._mode = functools.partial(Mode, dropout=dropout, remat=remat)
        if jax.process_index() == 0:
            with located(f"model folder {model_dir}"):
                describe(model_dir, self._config, pieces, langs)

    def init(self, key: Array, *batch: Any, **unused: Any) -> dict[str, Any]:
        weights = parameters_of(EncoderDecoder(self._config, nnx.Rngs(key)))
        axes = {f"{name}_axes": AxisMetadata(logical_axes(name, weight.ndim)) for name, weight in weights.items()}
        nested = functools.partial(traverse_util.unflatten_dict, sep=".")
        return {"params": nested(weights), "params_axes": nested(axes)}

    def apply(
        self,
        variables: Mapping[str, Any],
        sources: Int[Array, "B U"],
        inputs: Int[Array, "B T"] | None = None,
        targets: Int[Array, "B T"] | None = None,
        *,
        encoder_positions: Int[Array, "B U"] | None = None,
        decoder_positions: Int[Array, "B T"] | None = None,
        encoder_segment_ids: Int[Array, "B U"] | None = None,
        decoder_segment_ids: Int[Array, "B T"] | None = None,
        decode: bool = False,
        enable_dropout: bool = False,
        rngs: Mapping[str, Array] | None = None,
        mutable: Any = False,
    ) -> Float[Array, "B T V"] | tuple[Float[Array, "B T V"], dict[str, Any]]:
        if decode or inputs is None or targets is None:
            raise MbrError("t5x cannot decode with this network; use mbr-jax translate -m MODEL_DIR.")
        keys = jax.random.bits(rngs["dropout"], (len(sources),)) if enable_dropout and rngs else None
        logits = self._skeleton.filled(traverse_util.flatten_dict(variables["params"], sep="."))(
            _rows(sources, encoder_positions, encoder_segment_ids, sources),
            _rows(inputs, decoder_positions, decoder_segment_ids, targets),
            self._mode(keys=keys),
        )
        return logits if mutable is False else (logits, {})


def trainer(stock: Callable[..., Any], **arguments: Any) -> Any:
    """t5x's `stock` trainer, with a race in its timer closed.

    The timer waits for the weights in a thread while the first step consumes them. t5x forgives the error
    by its text, which JAX has since changed.
    """
    made = stock(**arguments)
    start = made.train_metrics_manager.start_duration_timer

    def start_when_ready(block_on: Any = ()) -> None:
        jax.block_until_ready(block_on)
        start()

    made.train_metrics_manager.start_duration_timer = start_when_ready
    return made


def _rows(tokens: Array, positions: Array | None, sentences: Array | None, real: Array) -> Rows:
    """Without packing, a row is one sentence: where `real` is not 0."""
    tokens = tokens.astype(jnp.int32)
    if positions is None or sentences is None:
        return Rows.padded(tokens, (real > 0).sum(axis=1))
    return Rows(tokens, positions, sentences)
