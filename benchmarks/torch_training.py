"""The peer for training: PyTorch's own transformer on length-grouped batches. Runs in the peers' environment.

It does no work that ours is spared: dropout is on sublayer outputs only, and padding never reaches the output layer.
"""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from benchmarks.worker import rate, serve, tuned

Pair = list[list[int]]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DROPOUT = 0.1


class Translator(nn.Module):
    def __init__(self, shape: dict[str, Any]):
        super().__init__()
        size, width = shape["vocab_size"], shape["width"]
        self.tables = nn.ModuleList(nn.Embedding(size, width) for _ in range(2))
        self.output = nn.Linear(width, size, bias=False)
        if shape.get("tie_embeddings"):
            self.tables[0].weight = self.tables[1].weight = self.output.weight
        layers = shape["num_layers"], shape["num_decoder_layers"]
        self.body = nn.Transformer(
            width, shape["num_heads"], *layers, shape["hidden_size"], DROPOUT, batch_first=True, norm_first=True
        )
        for layer in [*self.body.encoder.layers, *self.body.decoder.layers]:
            layer.dropout.p = layer.self_attn.dropout = getattr(layer, "multihead_attn", layer.self_attn).dropout = 0
        angles = torch.arange(256)[:, None] * 1e4 ** -torch.linspace(0, 1, width // 2)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, sources: torch.Tensor, targets: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """The summed loss. `real` indexes the flattened targets."""
        sides = sources, nn.functional.pad(targets[:, :-1], (1, 0))
        embedded = (
            nn.functional.dropout(table(side) * table.embedding_dim**0.5 + self.positions[: side.shape[1]], DROPOUT)
            for table, side in zip(self.tables, sides, strict=True)
        )
        padding = sources == 0
        causal = nn.Transformer.generate_square_subsequent_mask(targets.shape[1], DEVICE)
        states = self.body(
            *embedded,
            tgt_mask=causal,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits = self.output(states.flatten(0, 1)[real])
        return nn.functional.cross_entropy(logits, targets.flatten()[real], reduction="sum")


def length_grouped(pairs: list[Pair], tokens: int) -> Iterator[list[torch.Tensor]]:
    """The whole corpus is sorted and cut into batches of at most `tokens` a side, which come in random order."""
    groups: list[list[Pair]] = [[]]
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[0]), len(pair[1]))):
        if groups[-1] and (len(groups[-1]) + 1) * max(map(len, pair)) > tokens:
            groups.append([])
        groups[-1].append(pair)
    random.Random(0).shuffle(groups)
    for group in itertools.cycle(groups):
        sides = [nn.utils.rnn.pad_sequence(list(map(torch.tensor, side)), True) for side in zip(*group, strict=True)]
        yield [tensor.to(DEVICE) for tensor in (*sides, sides[1].flatten().nonzero()[:, 0])]


def training(shape: dict[str, Any], pairs: list[Pair], batch_tokens: int, steps: int, passes: list[int]) -> dict:
    """Real target tokens a second, with the best number of `passes` to a step. Batches are made off the clock."""
    model = Translator(shape).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, (0.9, 0.98), 1e-9, 0, fused=True)

    def run(work: list[list[list[torch.Tensor]]]) -> int:
        for step in work:
            count = sum(len(real) for *_, real in step)
            for batch in step:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                    loss = model(*batch) / count
                loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        assert loss.isfinite()
        return sum(len(real) for step in work for *_, real in step)

    def speed(parts: int, steps: int) -> float:
        batches = length_grouped(pairs, batch_tokens // parts)
        work = [list(itertools.islice(batches, parts)) for _ in range(steps + 1)]
        try:
            run(work[:1])
            return rate(lambda: run(work[1:]))
        except torch.OutOfMemoryError:
            return 0.0

    best, speeds = tuned(passes, lambda parts: speed(parts, max(steps // 4, 1)))
    setting = f"{batch_tokens // best:,} tokens a pass"
    return {"rate": speed(best, steps), "setting": setting, "tried": speeds}


if __name__ == "__main__":
    serve(globals())
