"""Our side of each benchmark, through the public interface. Warm-up runs on other input than the timed run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mbr_jax
from benchmarks.worker import peak_megabytes, rate, serve, timed


def machine() -> dict[str, Any]:
    """The device, and the best speed of a large matrix product on it at the default precision."""
    device = jax.local_devices()[0]
    size, dtype = (2048, jnp.float32) if device.platform == "cpu" else (8192, jnp.bfloat16)
    matrix, product = jax.random.normal(jax.random.key(0), (size, size), dtype), jax.jit(jnp.matmul)
    seconds = min(timed(lambda: product(matrix, matrix).block_until_ready())[0] for _ in range(20))
    return {"device": device.device_kind, "jax": jax.__version__, "gflops": 2 * size**3 / seconds / 1e9}


def _matrices(
    utility: Any, warm_up: list[list[str]], pools: list[list[str]], source: str | None = None
) -> dict[str, Any]:
    def matrix(pool: list[str]) -> np.ndarray:
        return mbr_jax.utility_matrix(utility, pool, pool if utility.needs_reference else [""], source)

    for pool in warm_up:
        matrix(pool)
    runs = [timed(lambda pool=pool: matrix(pool)) for pool in pools]
    seconds = sum(seconds for seconds, _ in runs)
    return {"rate": sum(matrix.size for _, matrix in runs) / seconds, "corner": runs[0][1][:8, :8].tolist()}


def utility(
    name: str, warm_up: list[list[str]], pools: list[list[str]], source: str | None = None, **options: Any
) -> dict[str, Any]:
    """Shapes that the warm-up did not meet are compiled on the clock."""
    result = _matrices(mbr_jax.load_utility(name, precision="float32", **options), warm_up, pools, source)
    return result | {"megabytes": peak_megabytes()}


def bleurt(checkpoint: str, warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    """Shapes that the warm-up did not meet are compiled on the clock."""
    utility = mbr_jax.load_utility("bleurt", checkpoint=checkpoint, precision="float32")
    result = _matrices(utility, warm_up, pools)
    lengths = [len(tokens) for pool in pools for tokens in utility.prepare(pool)]
    return result | {"gflops": result["rate"] * (2 * np.mean(lengths) + 3) * utility.flops_per_token / 1e9}


def bleurt_memory(checkpoint: str, pool: list[str]) -> dict[str, Any]:
    mbr_jax.decode(pool, mbr_jax.load_utility("bleurt", checkpoint=checkpoint))
    return {"megabytes": peak_megabytes()}


def _sampling(model: Any, warm_up: list[str], sources: list[str], **options: Any) -> dict[str, Any]:
    def tokens(texts: list[str], seed: int) -> int:
        pools = mbr_jax.sample(model, texts, sampling="ancestral", seed=seed, **options)
        return sum(sum(pool.num_tokens) for pool in pools)

    tokens(warm_up, seed=0)
    return {"rate": rate(lambda: tokens(sources, seed=1))}


def sampling(model: str, warm_up: list[str], sources: list[str], prefix: str, **options: int) -> dict[str, Any]:
    loaded = mbr_jax.load_model(model, prefix=prefix, precision="float32")
    return _sampling(loaded, warm_up, sources, **options)


def random_bleurt(shape: dict[str, int], warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    from benchmarks.random_models import bleurt_of

    return _matrices(bleurt_of(shape), warm_up, pools)


def random_encoded(name: str, warm_up: list[list[str]], pools: list[list[str]]) -> dict[str, Any]:
    from benchmarks import random_models

    return _matrices(getattr(random_models, name)(), warm_up, pools, source=pools[0][0])


def random_sampling(shape: dict[str, int], warm_up: list[str], sources: list[str], **options: int) -> dict[str, Any]:
    from benchmarks.random_models import translator_of

    return _sampling(translator_of(shape), warm_up, sources, **options)


if __name__ == "__main__":
    serve(globals())
