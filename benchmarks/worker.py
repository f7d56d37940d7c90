"""Each measurement runs in a process of its own, so that no two share memory, threads or a GPU."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def call(python: str, module: str, function: str, **arguments: Any) -> dict[str, Any]:
    done = subprocess.run(
        [python, "-m", f"benchmarks.{module}", function],
        input=json.dumps(arguments),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    if done.returncode:
        raise SystemExit(f"{module}.{function} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def serve(functions: dict[str, Any]) -> None:
    print(json.dumps(functions[sys.argv[1]](**json.load(sys.stdin))))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def rate(work: Callable[[], float]) -> float:
    """`work` returns how much it did."""
    seconds, amount = timed(work)
    return amount / seconds


def peak_megabytes() -> float:
    """On Linux. `getrusage` would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def tuned(settings: Iterable[Any], speed: Callable[[Any], float]) -> tuple[Any, dict[str, float]]:
    """The fastest setting, and the speed of each."""
    speeds = {setting: speed(setting) for setting in settings}
    return max(speeds, key=speeds.__getitem__), {str(setting): round(value, 2) for setting, value in speeds.items()}
