"""The work that is measured. Each case yields rows of the report."""

import dataclasses
import functools
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mbr_jax
from benchmarks.worker import ROOT, call, timed
from mbr_jax import Pool, read_pools
from mbr_jax.files.lines import TextFile

MODEL = "google-t5/t5-small"
TOKENIZER = "google-bert/bert-base-multilingual-cased"
NEWS = "newstest/newstest201[0-8]"
BLEURT_D12 = {"num_hidden_layers": 12, "hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
TINY = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
REMBERT = {"vocab_size": 250_300, "embedding_size": 256, "width": 1152, "hidden_size": 4608, "num_layers": 32}
REMBERT |= {"num_heads": 18, "head_size": 64}
BIG = {"vocab_size": 32_000, "width": 1024, "hidden_size": 8192, "num_layers": 6, "num_decoder_layers": 6}
BIG |= {"num_heads": 16}
BASE = BIG | {"width": 512, "hidden_size": 2048, "num_heads": 8}
SMALL = {"vocab_size": 6000, "width": 256, "hidden_size": 512, "num_layers": 3, "num_decoder_layers": 3}
SMALL |= {"num_heads": 4, "tie_embeddings": True}
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989, "A100": 312}
"""Dense bfloat16, as NVIDIA states it. The first name that a card's own contains applies."""

Row = tuple[str, str, str, str, str]
"""The work, our figure, the peer's, their ratio, and the target."""


@dataclasses.dataclass
class Bench:
    peer_python: str
    pool_file: str | None
    bitext_folder: str | None
    ratings_file: str | None
    smoke: bool

    @functools.cached_property
    def records(self) -> list[Pool]:
        if self.pool_file is None:
            raise SystemExit("This case needs real pools: give --pools, or set MBR_JAX_SHARED.")
        return list(read_pools(self.pool_file))

    def pools(self, which: slice, size: int = 1000) -> list[list[str]]:
        return [record.candidates[:size] for record in self.records[which]]

    def sources(self, which: slice) -> list[str]:
        return [record.source for record in self.records[which]]

    def bitext(self, pattern: str) -> list[str]:
        """English files, each followed by its German one."""
        sources = sorted(map(str, Path(self.bitext_folder or os.devnull).glob(f"{pattern}.en.gz")))
        if not sources:
            raise SystemExit(f"This case needs {pattern}.en.gz and .de.gz: give --bitext, or set MBR_JAX_SHARED.")
        return [name for source in sources for name in (source, f"{source.removesuffix('.en.gz')}.de.gz")]

    def ours(self, function: str, module: str = "ours", **arguments: Any) -> dict[str, Any]:
        return call(sys.executable, module, function, **arguments)

    def peer(self, function: str, module: str = "peers", **arguments: Any) -> dict[str, Any]:
        result = call(self.peer_python, module, function, **arguments)
        if "tried" in result:
            print(f"The peer's {function}, by setting: {result['tried']}", file=sys.stderr)
        return result


def _row(work: str, unit: str, ours: dict[str, Any], name: str, peer: dict[str, Any], target: str) -> Row:
    def figure(result: dict[str, Any]) -> str:
        return f"{result['rate']:,.{0 if result['rate'] >= 100 else 1}f}"

    reached = f" ({ours['gflops']:,.0f} GFLOP/s)" if "gflops" in ours else ""
    theirs = f"{figure(peer)}: {name}" + (f", {peer['setting']}" if "setting" in peer else "")
    return f"{work}, {unit}/s", figure(ours) + reached, theirs, f"{ours['rate'] / peer['rate']:.1f}×", target


def _agree(ours: dict[str, Any], peer: dict[str, Any]) -> None:
    np.testing.assert_allclose(ours["corner"], peer["corner"], atol=1e-3, err_msg="The two sides did different work.")


def _overlap(bench: Bench, name: str, title: str, peer_name: str, which: slice) -> Iterator[Row]:
    data = {"warm_up": bench.pools(slice(0, None, 2)), "pools": bench.pools(which)}
    ours, peer = bench.ours("utility", name=name, **data), bench.peer(name, **data)
    _agree(ours, peer)
    yield _row(f"{title} matrix, N=1000", "pairs", ours, peer_name, peer, "100×")


def chrf(bench: Bench) -> Iterator[Row]:
    return _overlap(bench, "chrf", "chrF", "fastChrF", slice(1, None, 2))


def sbleu(bench: Bench) -> Iterator[Row]:
    return _overlap(bench, "sbleu", "sBLEU", "mbrs", slice(1, None, 8))


def sampling(bench: Bench) -> Iterator[Row]:
    for size, warm_up, which in ((256, slice(0, 4), slice(4, 12)), (1000, slice(0, 1), slice(12, 16))):
        data = {"model": MODEL, "warm_up": bench.sources(warm_up), "sources": bench.sources(which), "num_samples": size}
        data |= {"prefix": "translate English to German: ", "max_length": 256}
        ours, peer = bench.ours("sampling", **data), bench.peer("sampling", **data)
        yield _row(f"Ancestral sampling, t5-small, N={size}", "tokens", ours, "CTranslate2", peer, "2×")


def marian(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bench.peer("save_marian", folder=folder, tokenizer=MODEL)
        data = {"model": folder, "warm_up": bench.sources(slice(0, 4)), "sources": bench.sources(slice(4, 12))}
        data |= {"num_samples": 256, "max_length": 32, "prefix": ""}
        ours, peer = bench.ours("sampling", **data), bench.peer("sampling", **data)
    yield _row("Ancestral sampling, OPUS-MT size, N=256", "tokens", ours, "CTranslate2", peer, "2×")


def bleurt(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bench.peer("save_bert", folder=folder, tokenizer=TOKENIZER, shape=BLEURT_D12)
        data = {
            "checkpoint": folder,
            "warm_up": bench.pools(slice(0, 1), 8),
            "pools": bench.pools(slice(1, None, 6), 12),
        }
        ours, peer = bench.ours("bleurt", **data), bench.peer("bleurt", **data)
    _agree(ours, peer)
    yield _row("BLEURT matrix, 12 layers, float32", "pairs", ours, "PyTorch", peer, "1.5×")


def _metric(bench: Bench, name: str, work: str, peer_name: str, target: str, **data: Any) -> Row:
    ours, peer = bench.ours("utility", name=name, **data), bench.peer(name, "peer_metrics", **data)
    _agree(ours, peer)
    print(f"{work}: our peak memory, loading included, was {ours['megabytes']:,.0f} MB", file=sys.stderr)
    return _row(work, "texts" if name == "cometkiwi" else "pairs", ours, peer_name, peer, target)


def ter(bench: Bench) -> Iterator[Row]:
    data = {"warm_up": bench.pools(slice(0, 1), 40), "pools": bench.pools(slice(1, None, 6), 64)}
    yield _metric(bench, "ter", "TER matrix, N=64", "mbrs", "", **data)


def bertscore(bench: Bench) -> Iterator[Row]:
    for size, which, target in ((256, slice(1, None, 6), "4×"), (1000, slice(2, 3), "10×")):
        data = {"checkpoint": TOKENIZER, "layer": 9, "warm_up": bench.pools(slice(0, 1), 128)}
        work = f"BERTScore matrix, mBERT, N={size}"
        yield _metric(bench, "bertscore", work, "mbrs", target, pools=bench.pools(which, size), **data)


def comet(bench: Bench) -> Iterator[Row]:
    for name, work, size, target in (("comet", "COMET matrix", 256, "2×"), ("cometkiwi", "CometKiwi", 64, "")):
        with tempfile.TemporaryDirectory() as folder:
            bench.peer("save_comet", "peer_metrics", folder=folder, kiwi=name == "cometkiwi")
            data = {"warm_up": bench.pools(slice(0, 1), size // 4), "pools": bench.pools(slice(1, None, 12), size)}
            data |= {"checkpoint": folder, "source": bench.records[1].source}
            yield _metric(bench, name, f"{work}, N={size}", "mbrs", target, **data)


def metricx(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bench.peer("save_metricx", "peer_metrics", folder=folder, tokenizer=MODEL)
        data = {"warm_up": bench.pools(slice(0, 1), 4), "pools": bench.pools(slice(1, None, 12), 8)}
        data |= {"checkpoint": folder, "source": bench.records[1].source}
        yield _metric(bench, "metricx", "MetricX-24 large matrix, N=8", "PyTorch", "", **data)


def memory(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bench.peer("save_bert", folder=folder, tokenizer=TOKENIZER, shape=TINY)
        small, large = (
            bench.ours("bleurt_memory", checkpoint=folder, pool=bench.pools(slice(1), size)[0])["megabytes"]
            for size in (100, 1000)
        )
    yield (
        "Peak memory, tiny BLEURT, N=1000, MB",
        f"{large:.0f}",
        f"{small:.0f}: N=100",
        f"{large / small:.2f}×",
        "≤ 1.2×",
    )


def commands(bench: Bench) -> Iterator[Row]:
    """Whole processes, with start-up: first with nothing compiled, then again."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": _hub_home()}

        def seconds(*command: str) -> float:
            return timed(lambda: subprocess.run(command, check=True, capture_output=True, env=environment, cwd=ROOT))[0]

        def twice(*arguments: str) -> tuple[float, float]:
            return seconds(sys.executable, "-m", "mbr_jax", *arguments), seconds(
                sys.executable, "-m", "mbr_jax", *arguments
            )

        flat = Path(folder, "candidates.txt")
        flat.write_text("".join(f"{text}\n" for pool in bench.pools(slice(None), 256) for text in pool), "utf-8")
        first, again = twice("decode", str(flat), "-n", "256")
        mbrs = str(Path(bench.peer_python).with_name("mbrs-decode"))
        peer = seconds(mbrs, str(flat), "-n", "256", "--metric", "chrf", "--metric.fastchrf", "true", "--quiet", "true")
        work = f"`decode`, chrF, {len(bench.records)} pools of 256, s"
        yield (
            work,
            f"{again:.1f} (first run {first:.1f})",
            f"{peer:.1f}: mbrs with fastChrF",
            f"{peer / again:.1f}×",
            "",
        )
        first, again = twice("translate", "examples/news.en", "-m", MODEL, "--langs", "en-de")
        yield "`translate`, the demo, s", f"{again:.1f} (first run {first:.1f})", "", "", ""


def training(bench: Bench) -> Iterator[Row]:
    for title, shape, files, batch_tokens, steps in (
        ("the small recipe, Multi30k", SMALL, "multi30k/train", 2048, 40),
        ("transformer-base, news", BASE, NEWS, 4096, 4),
    ):
        data = {"shape": shape, "batch_tokens": batch_tokens, "steps": steps}
        with tempfile.TemporaryDirectory() as folder:
            corpus = mbr_jax.prepare(bench.bitext(files), folder, langs="en-de", vocab_size=shape["vocab_size"])
            ours = bench.ours("whole_run", "training", corpus=folder, **data)
            pairs = [[side.tolist() for side in pair] for pair in corpus]
        peer = bench.peer("training", "torch_training", pairs=pairs, passes=[1, 2, 4, 8], **data)
        yield _row(f"Training, {title}", "target tokens", ours, "PyTorch", peer, "1.2×, toward 2×")


def finetuning(bench: Bench) -> Iterator[Row]:
    if bench.ratings_file is None:
        raise SystemExit("This case needs ratings: give --ratings, or set MBR_JAX_SHARED.")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".jsonl") as plain:
        print(*TextFile(bench.ratings_file), sep="\n", file=plain, flush=True)
        for model, precision, steps in (
            ("google-bert/bert-base-uncased", "float32", 10),
            ("google-bert/bert-base-uncased", "bfloat16", 10),
            ("sentence-transformers/all-MiniLM-L6-v2", "float32", 40),
        ):
            data = {"model": model, "ratings": plain.name, "steps": steps, "precision": precision}
            data |= {"batch_size": 32, "max_pair_length": 128}
            ours = bench.ours("whole_run", "finetuning", **data)
            peer = bench.peer("finetuning", "torch_finetuning", **data)
            yield _row(f"Fine-tuning {model.split('/')[1]}, {precision}", "pairs", ours, "transformers", peer, "1.2×")


def preparation(bench: Bench) -> Iterator[Row]:
    files = bench.bitext(NEWS)
    with tempfile.TemporaryDirectory() as folder:
        mbr_jax.prepare(files, folder, langs="en-de")
        small, large = (
            bench.ours("preparation", "corpora", files=files, vocabulary=folder, copies=n) for n in (4, 100)
        )
    yield "`prepare`, news, pairs/s", f"{large['rate']:,.0f}", "", "", ""
    work, fewer = (
        f"Its peak memory, {large['pairs']:,} pairs, MB",
        f"{small['megabytes']:.0f}: {small['pairs']:,} pairs",
    )
    yield work, f"{large['megabytes']:.0f}", fewer, f"{large['megabytes'] / small['megabytes']:.2f}×", ""


def selection(bench: Bench) -> Iterator[Row]:
    data = {"files": bench.bitext("multi30k/train"), "shape": SMALL, "trusted": 2000, "steps": 1000, "seed": 0}
    for kind, area in bench.ours("selection", "corpora", **data).items():
        yield f"`select`, AUC, {kind}", f"{area:.3f}", "", "", ""


def _hub_home() -> str:
    from huggingface_hub.constants import HF_HOME

    return HF_HOME


def _numerals(count: int, length: int, seed: int) -> list[str]:
    generator = random.Random(seed)
    return [" ".join(str(generator.randrange(3, 30_000)) for _ in range(length)) for _ in range(count)]


def gpu_bleurt(bench: Bench) -> Iterator[Row]:
    # Texts of 30 and 31 tokens make pairs of 64 on average, with the three special tokens.
    def pool(size: int, seed: int) -> list[str]:
        return _numerals(size // 2, 30, seed) + _numerals(size // 2, 31, seed + 1)

    size, batches = (2, [2, 4]) if bench.smoke else (256, [64, 256, 1024, 2048])
    data = {"shape": REMBERT, "warm_up": [pool(size, 0)], "pools": [pool(size, 2)]}
    ours = bench.ours("random_bleurt", **data)
    peer = bench.peer("random_bleurt", **data | {"warm_up": [pool(min(size, 96), 0)]}, batch_sizes=batches)
    yield _row("BLEURT-20 size, bfloat16, 64-token pairs", "pairs", ours, "PyTorch", peer, "7,000 and 2×")


def gpu_encoded(bench: Bench) -> Iterator[Row]:
    size = 2 if bench.smoke else 1000
    data = {"warm_up": [_numerals(size, 33, 0)], "pools": [_numerals(size, 33, seed) for seed in (1, 2, 3)]}
    for name, title in (("bertscore", "BERTScore"), ("comet", "COMET")):
        ours = bench.ours("random_encoded", name=name, **data)
        yield f"{title} matrix, bfloat16, N={size}, pairs/s", f"{ours['rate']:,.0f}", "", "", ""


def gpu_sampling(bench: Bench) -> Iterator[Row]:
    count, size, length, batches = (2, 4, 4, [1, 2]) if bench.smoke else (32, 1000, 32, [1, 2, 4, 8])
    data = {"shape": BIG, "warm_up": _numerals(count, 30, 0), "sources": _numerals(count, 30, 1)}
    data |= {"num_samples": size, "max_length": length}
    ours, peer = bench.ours("random_sampling", **data), bench.peer("random_sampling", **data, batches=batches)
    yield _row(f"Ancestral sampling, transformer-big, bfloat16, N={size}", "tokens", ours, "transformers", peer, "10×")


def gpu_training(bench: Bench) -> Iterator[Row]:
    # Eight sentences of 31 tokens fill 97% of a row, about as real text does.
    length, (batch_tokens, steps, passes) = 31, (256, 1, [1]) if bench.smoke else (43_000, 20, [1, 2, 4])
    data = {"shape": BIG, "batch_tokens": batch_tokens, "steps": steps}
    ours = bench.ours("random_steps", "training", length=length, **data)
    pairs = np.random.default_rng(0).integers(3, 30_000, (4 * batch_tokens // length, 2, length)).tolist()
    peer = bench.peer("training", "torch_training", pairs=pairs, passes=passes, **data)
    yield _row("Training, transformer-big, bfloat16", "target tokens", ours, "PyTorch", peer, "")
    machine = bench.ours("machine")
    stated = next((1000 * peak for name, peak in PEAK_TFLOPS.items() if name in machine["device"]), None)
    peak, basis = (stated, "stated peak") if stated else (machine["gflops"], "measured peak")
    yield "Its model FLOP utilisation", f"{ours['gflops'] / peak:.0%}", f"{peak:,.0f} GFLOP/s: {basis}", "", "45%"


Case = Callable[[Bench], Iterator[Row]]
CPU_CASES: list[Case] = [chrf, sbleu, ter, sampling, marian, bleurt, bertscore, comet, metricx, memory, commands]
CPU_CASES += [training, finetuning, preparation, selection]
GPU_CASES: list[Case] = [gpu_bleurt, gpu_encoded, gpu_sampling, gpu_training]
