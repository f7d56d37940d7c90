"""The peers' side of the benchmarks of TER, BERTScore, COMET and MetricX. Runs in the peers' environment."""

import itertools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.peers import CORES, matrices
from benchmarks.worker import serve, tuned

Pools = list[list[str]]


def _best(scorer: Callable[[int], Any], settings: list[int], name: str, warm_up: Pools, pools: Pools) -> dict[str, Any]:
    """`scorer` takes a setting, and returns a function from a pool to its matrix."""
    import torch

    with torch.inference_mode():
        scorer(settings[0])(warm_up[0][:2])
        best, speeds = tuned(settings, lambda setting: matrices(scorer(setting), warm_up)["rate"])
        return matrices(scorer(best), pools) | {"setting": name.format(best), "tried": speeds}


def _batched(metric: Any, matrix: Callable[[list[str]], Any], warm_up: Pools, pools: Pools) -> dict[str, Any]:
    def scorer(batch_size: int) -> Callable[[list[str]], Any]:
        metric.cfg.batch_size = batch_size
        return matrix

    return _best(scorer, [1, 2, 4, 8, 16, 64], "batch {}", warm_up, pools)


def ter(warm_up: Pools, pools: Pools) -> dict[str, Any]:
    from mbrs.metrics import MetricTER

    def scorer(workers: int) -> Callable[[list[str]], Any]:
        return lambda pool: MetricTER(MetricTER.Config(num_workers=workers)).pairwise_scores(pool, pool)

    return _best(scorer, sorted({CORES, 2 * CORES, 8}), "{} workers", warm_up, pools)


def bertscore(checkpoint: str, layer: int, warm_up: Pools, pools: Pools) -> dict[str, Any]:
    from mbrs.metrics import MetricBERTScore

    metric = MetricBERTScore(MetricBERTScore.Config(model_type=checkpoint, num_layers=layer))
    return _batched(metric, lambda pool: metric.pairwise_scores(pool, pool), warm_up, pools)


def save_comet(folder: str, kiwi: bool) -> dict[str, Any]:
    """The shape of wmt22-comet-da or wmt22-cometkiwi-da with random weights, for both sides to load."""
    import comet.models
    import pytorch_lightning
    import torch
    import yaml

    torch.manual_seed(0)
    settings = {"pretrained_model": "FacebookAI/xlm-roberta-large", "load_pretrained_weights": False}
    settings |= {"hidden_sizes": [3072, 1024], "layer_norm": False}
    if kiwi:
        model = comet.models.UnifiedMetric(input_segments=["mt", "src"], layer_transformation="softmax", **settings)
    else:
        model = comet.models.RegressionMetric(layer_transformation="sparsemax", **settings)
    Path(folder, "checkpoints").mkdir()
    Path(folder, "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))
    saved = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    torch.save(saved | {"pytorch-lightning_version": pytorch_lightning.__version__}, f"{folder}/checkpoints/model.ckpt")
    return {}


def comet(checkpoint: str, source: str, warm_up: Pools, pools: Pools) -> dict[str, Any]:
    from mbrs.metrics import comet

    comet.download_model = lambda _: f"{checkpoint}/checkpoints/model.ckpt"
    metric = comet.MetricCOMET(comet.MetricCOMET.Config())
    return _batched(metric, lambda pool: metric.pairwise_scores(pool, pool, source), warm_up, pools)


def cometkiwi(checkpoint: str, source: str, warm_up: Pools, pools: Pools) -> dict[str, Any]:
    from mbrs.metrics import cometkiwi

    cometkiwi.download_model = lambda _: f"{checkpoint}/checkpoints/model.ckpt"
    metric = cometkiwi.MetricCOMETkiwi(cometkiwi.MetricCOMETkiwi.Config())
    return _batched(metric, lambda pool: metric.scores(pool, sources=[source] * len(pool))[:, None], warm_up, pools)


def save_metricx(folder: str, tokenizer: str) -> dict[str, Any]:
    """The shape of metricx-24-hybrid-large with random weights, scaled so that few scores are clipped."""
    import huggingface_hub
    import transformers

    transformers.set_seed(0)
    config = transformers.MT5Config(d_model=1024, d_ff=2816, num_heads=16, num_layers=24)
    model = transformers.MT5ForConditionalGeneration(config)
    model.lm_head.weight.data[250_089] = 0.3 * model.shared.weight.data[0]
    model.save_pretrained(folder)
    for name in ("spiece.model", "tokenizer.json"):
        shutil.copy(huggingface_hub.hf_hub_download(tokenizer, name), folder)
    return {}


def metricx(checkpoint: str, source: str, warm_up: Pools, pools: Pools) -> dict[str, Any]:
    """As mbrs batches: pairs go in order, padded to their batch's longest."""
    import torch
    import transformers

    tokenizer = transformers.T5TokenizerFast.from_pretrained(checkpoint)
    model = transformers.MT5ForConditionalGeneration.from_pretrained(checkpoint).eval()

    def matrix(pool: list[str], batch_size: int) -> Any:
        texts, scores = (f"source: {source} candidate: {hyp} reference: {ref}" for hyp in pool for ref in pool), []
        while batch := list(itertools.islice(texts, batch_size)):
            inputs = tokenizer(batch, add_special_tokens=False, padding=True, return_tensors="pt")
            logits = model(**inputs, decoder_input_ids=torch.zeros(len(batch), 1, dtype=torch.long)).logits
            scores.append(logits[:, 0, 250_089].clamp(0, 25))
        return torch.cat(scores).view(len(pool), len(pool))

    return _best(lambda size: lambda pool: matrix(pool, size), [2, 4, 8, 16], "batch {}", warm_up, pools)


if __name__ == "__main__":
    serve(globals())
