"""Our side of the benchmarks of fine-tuning a metric."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import mbr_jax
from benchmarks.worker import serve

WARM_UP = 1


def whole_run(model: str, ratings: str, steps: int, **settings: Any) -> dict[str, Any]:
    """`finetune` itself, with its packing, by its own log."""
    with tempfile.TemporaryDirectory() as folder:
        total = {"steps": WARM_UP + steps, "log_every": WARM_UP + steps, "checkpoint_every": WARM_UP + steps}
        mbr_jax.finetune(ratings, folder, init=model, dev_share=0, **total, **settings)
        first, *rest = (json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines())
    counts = np.diff([entry["examples"] for entry in (first, *rest)])
    return {"rate": counts.sum() / (counts / [entry["examples_per_second"] for entry in rest]).sum()}


if __name__ == "__main__":
    serve(globals())
