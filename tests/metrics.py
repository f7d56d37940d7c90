"""The tiny metrics of `data/metrics`, and what their own packages computed with them."""

import functools

import mbr_jax
from tests.helpers import DATA, records

METRICS = DATA / "metrics"
TEXTS, *EXPECTED = records((METRICS / "expected.jsonl").read_text())
TINY = {
    "bleurt": {"checkpoint": DATA / "bert"},
    "yisi": {"checkpoint": METRICS / "bert"},
    "bertscore": {"checkpoint": METRICS / "xlmr"},
    **{name: {"checkpoint": METRICS / name} for name in ("comet", "comet-qe", "cometkiwi")},
    **{
        name: {"checkpoint": METRICS / "metricx.zip", "base_model": METRICS / "mt5-xl"}
        for name in ("metricx", "metricx-qe")
    },
}


@functools.cache
def tiny(name, **options):
    return mbr_jax.load_utility(name, **{"precision": "float32"} | TINY.get(name, {}) | options)


def scored(utility):
    """Its scores of the texts that `EXPECTED` is about."""
    references = TEXTS["references"] if utility.needs_reference else None
    return mbr_jax.score(TEXTS["hypotheses"], references, utility, sources=TEXTS["sources"]).segments
