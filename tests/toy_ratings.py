"""Made-up ratings that a tiny network can learn: each "x" in a candidate costs a point."""

import json
import random

WORDS = ["the", "road", "new", "week", "rain", "in", "on", "years"]
QUICK = {"learning_rate": 3e-3, "dropout": 0.0, "batch_size": 16}


def toy_ratings(count, seed=0, **fields):
    lots, ratings = random.Random(seed), []
    for _ in range(count // 2):
        reference = lots.choices(WORDS, k=5)
        for system in ("a", "b"):
            errors = lots.randrange(5)
            candidate = lots.sample(reference[errors:] + ["x"] * errors, 5)
            texts = {"reference": " ".join(reference), "candidate": " ".join(candidate)}
            ratings.append(texts | {"score": -errors, "system": system} | fields)
    return ratings


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def saved(path, records):
    path.write_text(as_lines(records))
    return path
