"""The peers' side of each benchmark, each with its batching tuned first. Runs in the peers' environment."""

import itertools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.worker import rate, serve, timed, tuned

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def matrices(matrix_of: Callable[[list[str]], Any], pools: list[list[str]]) -> dict[str, Any]:
    runs = [timed(lambda pool=pool: matrix_of(pool)) for pool in pools]
    corner = [[float(value) for value in row[:8]] for row in runs[0][1][:8]]
    return {
        "rate": sum(len(matrix) * len(matrix[0]) for _, matrix in runs) / sum(seconds for seconds, _ in runs),
        "corner": corner,
    }


def chrf(warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    """fastChrF has no batching to tune: it spreads one matrix over all cores."""
    import fastchrf

    fastchrf.pairwise_chrf([warm_up[0][:64]], [warm_up[0][:64]])
    return matrices(lambda pool: fastchrf.pairwise_chrf([pool], [pool])[0], pools)


def sbleu(warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    from mbrs.metrics import MetricBLEU

    def scorer(workers: int) -> Callable[[list[str]], Any]:
        metric = MetricBLEU(MetricBLEU.Config(smooth_method="add-k", smooth_value=1, num_workers=workers))
        return lambda pool: metric.pairwise_scores(pool, pool)

    best, speeds = tuned({CORES, 2 * CORES, 8}, lambda workers: matrices(scorer(workers), [warm_up[0][:200]])["rate"])
    return matrices(scorer(best), pools) | {"setting": f"{best} workers", "tried": speeds}


def save_marian(folder: str, tokenizer: str) -> dict[str, Any]:
    """The shape of opus-mt-en-de with random weights. Its pieces are those of `tokenizer`, and fillers."""
    import huggingface_hub
    import sentencepiece
    import transformers

    transformers.set_seed(0)
    for side in ("source", "target"):
        shutil.copy(huggingface_hub.hf_hub_download(tokenizer, "spiece.model"), f"{folder}/{side}.spm")
    model = sentencepiece.SentencePieceProcessor(f"{folder}/source.spm")
    pieces = [*model.id_to_piece(list(range(1, len(model)))), *(f"▁{n}x" for n in range(58_101 - len(model))), "<pad>"]
    Path(folder, "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.MarianConfig(d_model=512, activation_function="swish", scale_embedding=True, **sizes)
    transformers.MarianMTModel(config).save_pretrained(folder)
    return {}


def sampling(
    model: str, warm_up: list[str], sources: list[str], num_samples: int, max_length: int, prefix: str
) -> dict[str, Any]:
    import ctranslate2
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def speed(texts: list[str], setting: tuple[int, int, int]) -> float:
        workers, hypotheses, batch = setting
        translator = ctranslate2.Translator(
            folder, compute_type="float32", inter_threads=workers, intra_threads=CORES // workers
        )
        translator.translate_batch([["▁Hello", "</s>"]] * workers, max_batch_size=1, max_decoding_length=4)

        def tokens() -> int:
            encoded = [[*tokenizer.tokenize(prefix + text), "</s>"] for text in texts]
            results = translator.translate_batch(
                encoded * (num_samples // hypotheses),
                max_batch_size=batch,
                num_hypotheses=hypotheses,
                beam_size=1,
                sampling_topk=0,
                max_decoding_length=max_length,
                return_scores=True,
                return_end_token=True,
            )
            return sum(len(tokens) for result in results for tokens in result.hypotheses)

        return rate(tokens)

    # Workers side by side, samples per copy of a source, and such copies in a batch.
    batches = [(num_samples // parts, 1) for parts in (1, 2, 4)] + [(num_samples, 2)]
    settings = [(workers, *batch) for workers in {1, CORES} for batch in batches]
    settings = [setting for setting in settings if math.prod(setting) <= num_samples * len(warm_up)]
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(model).convert(folder, force=True)
        best, speeds = tuned(settings, lambda setting: speed(warm_up, setting))
        setting = f"{best[0]} workers, {best[1] * best[2]} samples a batch"
        return {"rate": speed(sources, best), "setting": setting, "tried": speeds}


def save_bert(folder: str, tokenizer: str, shape: dict[str, int]) -> dict[str, Any]:
    """A regressor of BLEURT's form with random weights, for both sides to load."""
    import transformers

    transformers.set_seed(0)
    vocabulary = transformers.AutoTokenizer.from_pretrained(tokenizer)
    vocabulary.save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_labels=1, **shape)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return {}


def _cross_encoder(
    model: Any,
    encode: Callable[[str], list[int]],
    specials: tuple[int, int],
    batch_sizes: list[int],
    warm_up: list[list[str]],
    pools: list[list[str]],
) -> dict[str, Any]:
    """As mbrs batches: each text is tokenized once, and pairs go in order, padded to their batch's longest."""
    import torch

    cls, sep = specials

    @torch.inference_mode()
    def matrix(pool: list[str], batch_size: int) -> Any:
        texts = [encode(text) for text in pool]
        pairs, scores = itertools.product(texts, texts), []
        while batch := list(itertools.islice(pairs, batch_size)):
            rows = [[cls, *reference, sep, *hypothesis, sep] for reference, hypothesis in batch]
            width = max(map(len, rows))
            tokens = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=model.device)
            ends = torch.tensor([[len(ref) + 2, len(row)] for (ref, _), row in zip(batch, rows, strict=True)])
            first, real = (torch.arange(width) < ends.T[:, :, None]).to(model.device)
            scores.append(model(tokens, attention_mask=real.long(), token_type_ids=(real & ~first).long()).logits)
        return torch.cat(scores).float().view(len(pool), len(pool)).T.cpu()

    def speed(texts: list[list[str]], batch_size: int) -> dict[str, Any]:
        return matrices(lambda pool: matrix(pool, batch_size), texts)

    matrix(warm_up[0][:2], 4)
    best, speeds = tuned(batch_sizes, lambda size: speed(warm_up, size)["rate"])
    return speed(pools, best) | {"setting": f"batch {best}", "tried": speeds}


def bleurt(checkpoint: str, warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.BertForSequenceClassification.from_pretrained(checkpoint).eval()
    specials = tokenizer.cls_token_id, tokenizer.sep_token_id
    encode = lambda text: tokenizer.encode(text, add_special_tokens=False)  # noqa: E731
    return _cross_encoder(model, encode, specials, [1, 2, 4, 8, 16, 64], warm_up, pools)


def _numerals(text: str) -> list[int]:
    return [int(word) for word in text.split()]


def _on_accelerator(build: Callable[[], Any]) -> Any:
    import torch

    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return build().to(torch.bfloat16).eval()


def random_bleurt(
    shape: dict[str, int], warm_up: list[list[str]], pools: list[list[str]], batch_sizes: list[int]
) -> dict[str, Any]:
    """transformers has fused attention for BERT but not for RemBERT, so the peer is a BERT of the same size."""
    import transformers

    config = transformers.BertConfig(
        vocab_size=shape["vocab_size"],
        hidden_size=shape["width"],
        intermediate_size=shape["hidden_size"],
        num_attention_heads=shape["num_heads"],
        num_hidden_layers=shape["num_layers"],
        num_labels=1,
    )
    model = _on_accelerator(lambda: transformers.BertForSequenceClassification(config))
    return _cross_encoder(model, _numerals, (1, 2), batch_sizes, warm_up, pools)


def random_sampling(
    shape: dict[str, int], warm_up: list[str], sources: list[str], num_samples: int, max_length: int, batches: list[int]
) -> dict[str, Any]:
    import torch
    import transformers

    sizes = {"layers": shape["num_layers"], "attention_heads": shape["num_heads"], "ffn_dim": shape["hidden_size"]}
    config = transformers.MarianConfig(
        vocab_size=shape["vocab_size"],
        d_model=shape["width"],
        activation_function="relu",
        pad_token_id=0,
        decoder_start_token_id=0,
        eos_token_id=1,
        forced_eos_token_id=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    model = _on_accelerator(lambda: transformers.MarianMTModel(config))

    def tokens(texts: list[str], batch: int) -> int:
        total = 0
        for start in range(0, len(texts), batch):
            inputs = torch.tensor([[*_numerals(text), 1] for text in texts[start : start + batch]], device=model.device)
            outputs = model.generate(
                inputs, do_sample=True, top_k=0, num_return_sequences=num_samples, max_new_tokens=max_length
            )
            total += int((outputs[:, 1:] != 0).sum())
        return total

    def speed(batch: int) -> float:
        try:
            tokens(warm_up[:batch], batch)
            return rate(lambda: tokens(warm_up[:batch], batch))
        except torch.OutOfMemoryError:
            return 0.0

    best, speeds = tuned(batches, speed)
    return {"rate": rate(lambda: tokens(sources, best)), "setting": f"{best} sources a batch", "tried": speeds}


if __name__ == "__main__":
    serve(globals())
