"""Measures mbr_jax beside its peers, and prints a Markdown table."""

import argparse
import os
import platform
import sys

from benchmarks.cases import CPU_CASES, GPU_CASES, Bench

POOLS = "data/candidates/newstest2021.en-de.t5-small.1000samples.jsonl.gz"


def main() -> None:
    cases = {case.__name__: case for case in CPU_CASES + GPU_CASES}
    shared = os.environ.get("MBR_JAX_SHARED")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="full-size networks with random weights; no download")
    parser.add_argument("--smoke", action="store_true", help="with --gpu: so little work that a CPU can do it")
    parser.add_argument("--only", nargs="+", choices=cases, help="these cases alone")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="the interpreter that has the peers")
    parser.add_argument(
        "--pools",
        default=shared and os.path.join(shared, POOLS),
        help="a pool file: 24 English sources, each with 1,000 German samples",
    )
    parser.add_argument(
        "--bitext",
        default=shared and os.path.join(shared, "data/parallel"),
        help="a folder with multi30k/train.{en,de}.gz and newstest/newstest{2010..2018}.{en,de}.gz",
    )
    parser.add_argument(
        "--ratings",
        default=shared and os.path.join(shared, "data/ratings/wmt16.da.to-en.jsonl.gz"),
        help="the DA ratings of WMT16 into English, in BLEURT's JSON Lines",
    )
    arguments = parser.parse_args()
    data = arguments.pools, arguments.bitext, arguments.ratings
    bench = Bench(os.path.abspath(arguments.peers), *data, arguments.smoke)

    machine = bench.ours("machine")
    print(
        f"{machine['device']}, {os.cpu_count()} cores, Python {platform.python_version()}, JAX {machine['jax']}; "
        f"a large matrix product runs at {machine['gflops']:,.0f} GFLOP/s.\n"
    )
    print("| Work | mbr_jax | Peer | Ratio | Target |\n|---|---|---|---|---|")
    default = GPU_CASES if arguments.gpu else CPU_CASES
    for case in [cases[name] for name in arguments.only] if arguments.only else default:
        for row in case(bench):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
