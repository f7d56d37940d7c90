#!/usr/bin/env bash
# The benchmarks and the tests on this machine's GPU. Nothing is downloaded or installed: it needs JAX with CUDA,
# Flax, pytest, hypothesis, PyTorch and transformers. Give `benchmarks` or `tests` to run one half.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1
[[ ${1:-} == tests ]] || python3 -m benchmarks --gpu
[[ ${1:-} == benchmarks ]] || XLA_PYTHON_CLIENT_PREALLOCATE=false python3 -m pytest -q
