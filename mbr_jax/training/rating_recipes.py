"""The two recipes of Freitag et al. (2022, section 3.2): the scale of the ratings, and the pairs that v0.2 adds."""

import collections
import random
from collections.abc import Callable, Sequence

import numpy as np

from mbr_jax.errors import MbrError
from mbr_jax.ratings import Rating, inputs_of, numbered

CLIPPED_PERCENT = 2
ADDED = {"identity": 4, "alternative": 3, "unrelated": 4, "random words": 1, "loop": 4, "copies": 3, "empty": 1}
"""In these proportions. The first two score 1, and the others 0."""


def rescaled(ratings: Sequence[Rating], recipe: str) -> list[Rating]:
    """Each file by itself, so that DA and MQM can be learned together."""
    scores = np.array([rating.score for rating in ratings], float)
    files = numbered(rating.file for rating in ratings)
    for file in range(files.max() + 1 if recipe != "plain" else 0):
        own = scores[files == file]
        if own.min() == own.max():
            name = ratings[int(np.argmax(files == file))].file
            raise MbrError(f"{name}: all its ratings are {own[0]:g}, so it has no scale; join it to another file.")
        low, high = np.percentile(own, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
        low, high = (low, high) if low < high else (own.min(), own.max())
        scaled = (own - own.mean()) / own.std() if recipe == "v0.1" else ((own - low) / (high - low)).clip(0, 1)
        scores[files == file] = scaled
    return [rating._replace(score=score) for rating, score in zip(ratings, scores.tolist(), strict=True)]


def added(ratings: Sequence[Rating], share: float, seed: int) -> list[Rating]:
    """Pairs at both ends of the scale, which ratings of real systems hardly reach but samples do."""
    lots, inputs = random.Random(seed), inputs_of(ratings).tolist()
    by_language, translations = collections.defaultdict(list), collections.defaultdict(dict)  # type: ignore
    for index, rating in enumerate(ratings):
        by_language[rating.lang_pair].append(index)
        translations[_meaning(rating)] |= dict.fromkeys(rating.references)

    def unrelated(index: int) -> str | None:
        other = lots.choice(by_language[ratings[index].lang_pair])
        return ratings[other].candidate if inputs[other] != inputs[index] else None

    def good(index: int, reference: str) -> str:
        return lots.choice([reference, ratings[index].candidate])

    def random_words(index: int, reference: str) -> str:
        words = (_units(unrelated(index) or "") for _ in range(min(len(_units(reference)), 100)))
        return "".join(lots.choice(choices) for choices in words if choices).strip()

    def alternative(index: int, reference: str) -> str | None:
        return lots.choice([text for text in translations[_meaning(ratings[index])] if text != reference] or [None])

    makers: dict[str, Callable[[int, str], str | None]] = {
        "identity": lambda index, reference: reference,
        "alternative": alternative,
        "unrelated": lambda index, reference: unrelated(index),
        "random words": random_words,
        "loop": lambda index, reference: _looping(good(index, reference), lots),
        "copies": lambda index, reference: " ".join([good(index, reference)] * lots.choice([2, 2, 3])),
        "empty": lambda index, reference: "",
    }
    pairs = []
    for kind in lots.choices(list(ADDED), list(ADDED.values()), k=round(share * len(ratings))):
        index, is_good = lots.randrange(len(ratings)), kind in ("identity", "alternative")
        reference = lots.choice(ratings[index].references)
        candidate = makers[kind](index, reference)
        if candidate is not None and (is_good or candidate != reference):
            pairs.append(Rating(candidate, (reference,), float(is_good)))
    return pairs


def _meaning(rating: Rating) -> object:
    """The references of ratings with the same are translations of one text into one language."""
    return (rating.lang_pair, rating.input) if rating.lang_pair else rating.references


def _looping(text: str, lots: random.Random) -> str:
    """As a decoder that is stuck: it starts well, then repeats its last words."""
    units = _units(text)
    end = max(min(lots.randint(0, 3 * len(units) // 2), len(units)), 1)
    loop = units[max(end - lots.choice([1, 2, 3, 5, 8, end]), 0) : end]
    times = lots.randint(2, 3) + lots.randint(4, 16) // max(len(loop), 1)
    return "".join(units[:end] + loop * (times - 1)).strip()


def _units(text: str) -> list[str]:
    """Words with their space or, in a script without spaces, characters."""
    words = text.split()
    return [f"{word} " for word in words] if 20 * len(words) >= len(text) else list(text)
