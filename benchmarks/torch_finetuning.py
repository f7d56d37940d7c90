"""The peer for fine-tuning a metric: transformers on length-grouped batches. Runs in the peers' environment.

It does no work that ours is spared: attention has no dropout, and texts are tokenised off the clock.
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.worker import rate, serve, tuned

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def finetuning(model: str, ratings: str, steps: int, batch_size: int, max_pair_length: int, precision: str) -> dict:
    """Pairs a second, with the better kind of attention. Batches are evenly spread over all lengths."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    records = [json.loads(line) for line in Path(ratings).read_text("utf-8").split("\n") if line]
    pairs = [
        {**tokenizer(r["reference"], r["candidate"], truncation=True, max_length=max_pair_length), "labels": r["score"]}
        for r in records
    ]
    pairs.sort(key=lambda pair: len(pair["input_ids"]))
    groups = [pairs[start : start + batch_size] for start in range(0, len(pairs) - batch_size + 1, batch_size)]

    def speed(attention: str, steps: int) -> float:
        network = transformers.AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=1, attention_probs_dropout_prob=0, attn_implementation=attention
        )
        network.to(DEVICE).train()
        optimizer = torch.optim.AdamW(network.parameters(), 1e-5, eps=1e-6, weight_decay=0.01, fused=True)
        spread = [groups[int((step + 0.5) / steps * len(groups))] for step in range(steps)]
        batches = [tokenizer.pad(group, return_tensors="pt").to(DEVICE) for group in spread]
        random.Random(0).shuffle(batches)

        def run(batches: list[Any]) -> int:
            for batch in batches:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
                    loss = network(**batch).loss
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()
            assert loss.isfinite()
            return len(batches) * batch_size

        run(batches[:1])
        return rate(lambda: run(batches))

    best, speeds = tuned(["sdpa", "eager"], lambda attention: speed(attention, max(steps // 4, 1)))
    return {"rate": speed(best, steps), "setting": f"{best} attention", "tried": speeds}


if __name__ == "__main__":
    serve(globals())
