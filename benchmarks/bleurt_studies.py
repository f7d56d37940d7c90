"""The experiments of Sellam et al. (2020) with a small encoder, as Markdown tables. Stopped, it resumes."""

import argparse
import dataclasses
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mbr_jax
from mbr_jax.files.rating_files import read_ratings
from mbr_jax.progress import log_to_stderr

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RECIPE = {"max_pair_length": 128, "learning_rate": 1e-4}
PRETRAININGS = {"none": None, "all signals": [], "without BLEU and ROUGE": ["bleu", "rouge"]}
SKEWS = (0, 0.5, 1.5, 3)
ASPECTS = ("fluency", "grammar", "semantics")
WEBNLG_SPLITS = {"system": 5, "input": 122}

Row = list[str]


@dataclasses.dataclass
class Studies:
    data: Path
    work: Path
    synthetic: Path
    teacher: Path
    multilingual: Path
    precision: str | None

    def __post_init__(self) -> None:
        self.train = [self.data / f"ratings/wmt{year}.da.to-en.jsonl.gz" for year in (15, 16)]
        self.test = self.data / "ratings/wmt17.da.to-en.jsonl.gz"

    def pretraining(self) -> Iterator[Row]:
        yield ["Pre-training", "Dev τ", "WMT17 τ", "Gain"]
        for name in PRETRAININGS:
            model = self._on_wmt(name)
            dev = max(entry.get("kendall", -1) for entry in map(json.loads, (model / "log.jsonl").open()))
            result = self._evaluated(self.test, model, self._on_wmt("none"))
            yield [name, f"{dev:.3f}", _tau(result), _tau(result["gain"], "+")]

    def drift(self) -> Iterator[Row]:
        yield ["Skew", "Test ratings", "chrF++", "No pre-training", "Pre-trained", "Gain"]
        for skew in SKEWS:
            plain, pretrained = (self._on_wmt(name, skew) for name in ("none", "all signals"))
            results = [self._evaluated(self.test, each, plain, skew=skew) for each in ("chrf++", plain, pretrained)]
            yield [f"{skew}", f"{results[0]['ratings']:,}", *map(_tau, results), _tau(results[-1]["gain"], "+")]

    def webnlg(self) -> Iterator[Row]:
        yield ["Aspect", "Trained on", "chrF++", "WMT alone", "WMT, then WebNLG"]
        ratings, start = self.data / "webnlg2017/human_eval.jsonl", self._on_wmt("all signals")
        for aspect in ASPECTS:
            for split_by, count in WEBNLG_SPLITS.items():
                subset = {"field": aspect, "split_by": split_by, "split": count}
                tuned = self._run("finetune", f"{aspect} {split_by}", ratings, start, steps=100, **subset)
                results = (self._evaluated(ratings, each, **subset) for each in ("chrf++", start, tuned))
                yield [aspect, f"{count} {split_by}s", *map(_tau, results)]

    def distillation(self) -> Iterator[Row]:
        yield ["Model", "WMT17 τ", "Gain"]
        outputs = [path.read_text("utf-8").splitlines() for path in sorted(self.data.glob("wmt21/**/*de-en.hyp.*"))]
        pools = self.work / "pools.jsonl"
        pools.write_text("".join(json.dumps({"candidates": pool}) + "\n" for pool in zip(*outputs, strict=True)))
        text, settings = [*self.train, self.synthetic, pools], {"teacher": self.teacher, "pairs_per_pool": 6}
        student = self._run("distill", "student", text, ENCODER, epochs=2, checkpoint_every=300, **settings)
        direct = self._on_wmt("none")
        for name, model in {"Teacher": self.teacher, "Fine-tuned on ratings": direct, "Distilled": student}.items():
            result = self._evaluated(self.test, model, direct)
            yield [name, _tau(result), _tau(result["gain"], "+")]

    def faults(self) -> Iterator[Row]:
        """How often a faulty candidate scores below the translation that the raters liked least."""
        yield ["Candidate", "BLEURT: mean", "Below the worst translation", "chrF: below it"]
        ratings = sorted(read_ratings(self.data / "ratings/wmt21.mqm.en-de.jsonl.gz"), key=lambda rating: -rating.score)
        worst = list({rating.source: rating for rating in ratings}.values())
        real, references = [rating.candidate for rating in worst], [rating.references[0] for rating in worst]
        words = [text.split() for text in real]
        candidates = {
            "The worst translation": real,
            "Empty": [""] * len(real),
            "That of another sentence": real[1:] + real[:1],
            "One word, repeated": [" ".join(each[:1] * len(each)) for each in words],
            "The last four words, four times": [" ".join(each + each[-4:] * 3) for each in words],
            "The whole, twice": [f"{text} {text}" for text in real],
            "The reference, twice": [f"{text} {text}" for text in references],
        }
        utilities = mbr_jax.load_utility("bleurt", checkpoint=self.multilingual), "chrf"
        scores = {
            name: np.array([mbr_jax.score(texts, references, utility).segments for utility in utilities])
            for name, texts in candidates.items()
        }
        for name, own in scores.items():
            shares = (own < scores["The worst translation"]).mean(axis=1)
            yield [name, f"{own[0].mean():.2f}", *(f"{share:.1%}" * (candidates[name] is not real) for share in shares)]

    def _on_wmt(self, pretraining: str, skew: float = 0) -> Path:
        start: str | Path = ENCODER
        if (without := PRETRAININGS[pretraining]) is not None:
            start = self._run("pretrain", pretraining, self.synthetic, ENCODER, epochs=3, without=without)
        return self._run("finetune", f"{pretraining} {skew}", self.train, start, steps=120 if skew else 300, skew=skew)

    def _run(self, stage: str, name: str, data: Any, init: str | Path, **settings: Any) -> Path:
        folder = self.work / f"{stage} {name}".replace(" ", "-")
        if not (folder / "done").exists():
            getattr(mbr_jax, stage)(data, folder, init=init, precision=self.precision, **RECIPE, **settings)
            (folder / "done").touch()
        return folder

    def _evaluated(self, ratings: Path, metric: str | Path, baseline: Path | None = None, **subset: Any) -> Any:
        scores, other = (
            each and self._scores(ratings, each, subset.get("field", "score")) for each in (metric, baseline)
        )
        return mbr_jax.evaluate(ratings, scores=scores, baseline=other, **subset)["average"]

    def _scores(self, ratings: Path, metric: str | Path, field: str) -> Path:
        file = self.work / f"{ratings.name}.{Path(metric).name}.txt"
        if not file.exists():
            bleurt = {"name": "bleurt", "checkpoint": metric, "precision": self.precision}
            utility = metric if isinstance(metric, str) else bleurt
            mbr_jax.evaluate(ratings, utility, field=field, save_scores=file, resamples=0)
        return file


def _tau(figures: dict[str, Any], sign: str = "") -> str:
    low, high = figures["kendall_interval"]
    return f"{figures['kendall']:{sign}.3f} ± {(high - low) / 2:.3f}" if low < high else ""


def main() -> None:
    names = ["pretraining", "drift", "webnlg", "distillation", "faults"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bleurt_studies", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with ratings/, webnlg2017/ and wmt21/")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--synthetic", type=Path, required=True, help="from mbr-jax metric synthesize")
    parser.add_argument("--teacher", type=Path, required=True, help="a BLEURT to distil")
    parser.add_argument("--multilingual", type=Path, required=True, help="a BLEURT to try on faulty German")
    parser.add_argument("--precision")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = vars(parser.parse_args())
    log_to_stderr(logging.INFO)
    arguments["work"].mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(arguments["work"] / "compiled"))
    chosen = arguments.pop("only")
    for name in chosen:
        heading, *rows = getattr(Studies(**arguments), name)()
        print("", *(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
