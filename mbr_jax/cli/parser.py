"""The commands that translate and score, and their flags."""

import argparse

from mbr_jax import options
from mbr_jax.cli.flags import Section, add_command
from mbr_jax.cli.metric_parser import add_metric_commands
from mbr_jax.cli.settings import FORMATS
from mbr_jax.cli.training_parser import add_training_commands
from mbr_jax.options import METHODS, Decoding, Generation
from mbr_jax.version import __version__


def _model_flags(parser: argparse.ArgumentParser, *, with_utility: bool) -> None:
    model = Section(parser, "model", "load_model")
    model.add(
        "-m --model",
        "the folder or hub id of a T5, MADLAD, Marian, M2M100, NLLB or (m)BART model, or a train or t5x run",
        name="name",
        metavar="MODEL",
    )
    model.add("--langs", "the language pair, such as en-de, or in the model's own codes", metavar="PAIR")
    model.add("--prefix", "text to put before each source, instead of the pair's", metavar="TEXT")
    model.add("--vocabulary", "the SentencePiece model of a T5X checkpoint")
    model.add("--precision", "of the networks (float32 on CPU, else bfloat16)", choices=options.PRECISIONS)

    sample = Section(parser, "generation", "sample")
    sample.add("-n --num-samples", f"candidates a source ({Generation().count}; beam search: 1)", type=int)
    sample.add("--sampling", f"({Generation().method}, or the method whose setting is given)", choices=METHODS)
    sample.add("--epsilon", f"drop tokens less probable than this ({METHODS['epsilon']['epsilon']})", type=float)
    sample.add("--top-k", f"keep this many tokens ({METHODS['top-k']['top_k']})", type=int)
    sample.add("--top-p", f"keep this much probability ({METHODS['top-p']['top_p']})", type=float)
    sample.add("--temperature", f"divides the logits, before truncation ({Generation.temperature})", type=float)
    sample.add("--beam-size", f"({METHODS['beam']['beam_size']}, or -n if that is more)", type=int)
    sample.add("--alpha", f"beam search's length penalty ({METHODS['beam']['alpha']})", type=float)
    sample.add("--max-length", "tokens a sample may have (256, or twice the source's)", type=int)
    sample.add("--seed", f"({Generation.seed})", type=int, to="decode" if with_utility else "")
    sample.add("--batch-size", "prefixes in one decoder step; trades memory for speed", type=int)


def _utility_flags(parser: argparse.ArgumentParser, *, with_model: bool) -> None:
    utility = Section(parser, "utility", "load_utility")
    utility.add(
        "-u --utility",
        f"{', '.join(options.UTILITIES)}; one of them as NAME=CHECKPOINT; or your own FILE.py:FUNCTION "
        f"({options.DEFAULT_UTILITY}). Repeat the flag for an ensemble",
        name="name",
        metavar="NAME",
        action="append",
    )
    utility.add("--weights", "of an ensemble's sum, such as 0.01,1 (the mean rank)", type=_numbers, metavar="X,X")
    utility.add("--checkpoint", "a neural utility's folder, zip or hub id (its published one)", metavar="WHERE")
    utility.add("--base-model", "where comet and metricx find their tokenizer (the hub)", metavar="WHERE")
    if not with_model:
        utility.add("--precision", "of the networks (float32 on CPU, else bfloat16)", choices=options.PRECISIONS)
        utility.add("--langs", "the language pair, such as en-zh; for sbleu, yisi and bertscore", metavar="PAIR")
    utility.add("--max-pair-length", "tokens of a neural utility's input (the checkpoint's limit)", type=int)
    utility.add("--tokenize", "a sacrebleu tokenizer for sbleu (the language's)", metavar="NAME")
    utility.add("--lowercase", "ignore case in chrf, chrf++ and sbleu", action="store_true")
    utility.add("--gelu", "tanh as the official BLEURT, or erf as its ports", choices=("tanh", "erf"))
    utility.add("--layer", "the layer that yisi and bertscore compare (the model's usual one)", type=int)
    # Where there is a model, --alpha is beam search's.
    alpha = "--f-alpha" if with_model else "--f-alpha --alpha"
    utility.add(alpha, "the weight of recall (yisi: 0.7; bertscore: 0.5)", name="alpha", type=float)
    utility.add("--ngram", "the length of the n-grams that yisi matches (1)", type=int)
    utility.add("--idf", "target-language text, from which yisi and bertscore weigh tokens (all alike)")
    utility.add("--lower-is-better", "your function returns an error", action="store_true")
    utility.add("--workers", "processes for ter and your function (one a core)", type=int)


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("give numbers with commas between them, such as 0.01,1") from None


def _choice_flags(parser: argparse.ArgumentParser, files: Section) -> Section:
    files.add("--format", "(text; jsonl with --nbest, or if -o ends in .jsonl)", choices=FORMATS)
    files.add("--save-matrix", "also write each utility matrix to this NumPy .npz")
    choice = Section(parser, "choice", "decode")
    choice.add("-a --algorithm", f"({Decoding.algorithm})", choices=options.ALGORITHMS)
    choice.add("--nbest", f"list this many distinct texts, best first ({Decoding.nbest})", type=int)
    choice.add("--exclude-self", "leave out each sample's pair with itself", action="store_true")
    estimators = ", ".join(options.QUALITY_ESTIMATORS)
    choice.add("--qe-filter", f"first drop the worst draws by {estimators}; named as with -u", metavar="NAME")
    choice.add("--qe-keep", "the draws that pass the filter (half)", type=int)
    choice.add("--tile-size", "tokens per device and call of a neural utility; trades memory for speed", type=int)
    return choice


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mbr-jax", description="Minimum Bayes Risk decoding for machine translation.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, input: str, examples: str) -> tuple[argparse.ArgumentParser, Section]:
        own = add_command(commands, name, summary, ("INPUT", f"{input}; - is standard input"), examples)
        files = Section(own, "files", "files")
        files.add("-o --output", "(standard output)")
        return own, files

    own, files = command(
        "translate",
        "sample translations and choose among them",
        "source text, one segment a line",
        """
        mbr-jax translate news.en -m google-t5/t5-small --langs en-de -n 64 -u chrf -o news.de
        mbr-jax translate news.en -m google-t5/t5-small --langs en-de --sampling beam
        """,
    )
    files.add("--save-pools", "also write the samples to this pool file")
    _model_flags(own, with_utility=True)
    _utility_flags(own, with_model=True)
    _choice_flags(own, files)

    own, files = command(
        "sample",
        "write a pool of translations for each source",
        "source text, one segment a line",
        "mbr-jax sample news.en -m google-t5/t5-small --langs en-de -n 1000 --sampling ancestral -o pools.jsonl",
    )
    files.add("--format", "(jsonl); text is N consecutive lines a source", choices=FORMATS)
    _model_flags(own, with_utility=False)

    own, files = command(
        "decode",
        "choose among translations that you have",
        "a pool file, a text file with -n, or one text file per system",
        """
        mbr-jax decode pools.jsonl -u bleurt --nbest 5
        mbr-jax decode candidates.txt -n 1000 -s news.en
        mbr-jax decode system1.de system2.de system3.de -u chrf++
        mbr-jax decode pools.jsonl -u cometkiwi -a rerank
        """,
    )
    files.add("-n --num-candidates", "consecutive lines a source, in text files", type=int)
    files.add("-s --source", "the sources, one a line")
    files.add("--log-probs", "one number a line for each candidate of text files")
    files.add("-r --pseudo-references", "a pool file or text files, instead of the candidates", action="append")
    files.add("--num-references", "their consecutive lines a source (-n for one file, else 1)", type=int)
    _utility_flags(own, with_model=False)
    _choice_flags(own, files).add("--seed", f"({Decoding.seed})", type=int)

    own, files = command(
        "score",
        "score translations against references",
        "translations, one a line, or BLEURT's JSON Lines",
        """
        mbr-jax score news.de -r reference.de -u chrf --corpus
        mbr-jax score pairs.jsonl -u bleurt
        """,
    )
    files.add("-r --references", "one a line; repeat the flag for several", action="append")
    files.add("-s --source", "the sources, one a line, for the utilities that read them")
    files.add("--corpus", "write the corpus score instead of a score a segment", action="store_true")
    files.add("--format", "(text; jsonl if -o ends in .jsonl)", choices=FORMATS)
    _utility_flags(own, with_model=False)
    Section(own, "speed", "decode").add("--tile-size", "tokens per device and call of a neural utility", type=int)
    add_training_commands(commands)
    add_metric_commands(commands, lambda own: _utility_flags(own, with_model=False))
    return parser
