"""Times the engine beside lm-eval and plain transformers, and checks that the numbers agree.

python benchmarks/engine.py [--models SPEC ...] [--only WORD] [--seed N]
"""

import argparse
import math
import multiprocessing
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from systems import SYSTEMS
from transformers import AutoTokenizer
from workloads import WORKLOADS, Data

from paperclaims import load_model
from paperclaims.fixtures.public import PublicFiles
from paperclaims.impl.models.cache import default_folder

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
SIZES = (1, 10)
BATCHES = {"score": (1, 4, 16), "generate": (4, 16, 64), "sample": (4, 16, 64)}
SEARCH_ON = {"score": 20, "generate": 32, "sample": 32}
TOLERANCE = 1e-3
COLUMNS = (
    "workload",
    "requests",
    "ours, s",
    "vs lm-eval (batch)",
    "target",
    "vs plain",
    "multiply rate",
    "agreement",
)

Jobs = dict[tuple[str, int], list[Any]]


def timed_call(system: Any, kind: str, requests: list[Any], batch: int) -> dict[str, Any]:
    system.operations, started = 0, time.perf_counter()
    output = getattr(system, kind)(requests, batch)
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "output": output, "operations": system.operations}


def best_batches(spec: str, jobs: Jobs) -> dict[str, int]:
    """lm-eval's quickest batch size for each workload, tried on a part of the large size."""
    system, best = SYSTEMS["lm-eval"](spec), {}
    for (workload, size), requests in jobs.items():
        kind = WORKLOADS[workload].kind
        if size == SIZES[-1] and kind in BATCHES:
            part = (
                requests[:: max(1, len(requests) // SEARCH_ON[kind])]
                if kind == "generate"
                else requests[: SEARCH_ON[kind]]
            )
            times = {b: timed_call(system, kind, part, b)["seconds"] for b in BATCHES[kind]}
            best[workload] = min(times, key=times.get)
    return best


def time_system(name: str, spec: str, jobs: Jobs, batches: dict[str, int]) -> tuple[dict, float]:
    """Return each job's time and output, and this process's peak memory in GB."""
    system = SYSTEMS[name](spec)
    # Loading is not timed, and that includes whatever a system prepares on first use.
    system.score([("Warm", " up")] * 2, 2)
    system.generate(["Warm up"], 1)
    results = {
        key: timed_call(system, kind, requests, batches.get(key[0], 4))
        for key, requests in jobs.items()
        if hasattr(system, kind := WORKLOADS[key[0]].kind)
    }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return results, peak / (1e9 if sys.platform == "darwin" else 1e6)


def in_own_process(function: Any, *arguments: Any) -> Any:
    """So that each system's memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_multiply_rate() -> float:
    """Operations a second of the fastest float32 matrix product that torch offers here."""
    left, right = torch.randn(2048, 2048), torch.randn(2048, 2048)
    products = [lambda: left @ right]
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(right, None)
        products.append(
            lambda: torch.ops.mkldnn._linear_pointwise(left, packed, None, "none", [], "")
        )
    times = []
    for product in products * 10:
        started = time.perf_counter()
        product()
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times)


def disagreement(
    kind: str, spec: str, requests: list[Any], ours: Any, theirs: Any
) -> tuple[bool, str]:
    if kind == "generate":
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        return same == len(ours), f"{same}/{len(ours)} texts"
    if kind == "sample":
        # Draws cannot be equal, but they must be equally likely.
        model = load_model(spec, cache=False, device="cpu")
        a, b = (
            [
                s.per_token
                for s in model.score([(p, t) for p, t in zip(requests, texts, strict=True) if t])
            ]
            for texts in (ours, theirs)
        )
        z = abs(np.mean(a) - np.mean(b)) / math.sqrt(
            np.var(a, ddof=1) / len(a) + np.var(b, ddof=1) / len(b)
        )
        return z < 4, f"z = {z:.1f}"
    gap = float(np.abs(np.array(ours) - np.array(theirs)).max())
    return gap <= TOLERANCE, f"{gap:.0e}"


def compare(spec: str, jobs: Jobs, batches: dict[str, int], rate: float) -> bool:
    timed, peaks = {}, []
    for name in SYSTEMS:
        timed[name], peak = in_own_process(time_system, name, spec, jobs, batches)
        peaks.append(f"{name} {peak:.1f} GB")
    print(f"\n{spec}. Peak memory: {', '.join(peaks)}\n")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    agreed, ratios = True, {size: [] for size in SIZES}
    for key, requests in jobs.items():
        workload, ours = WORKLOADS[key[0]], timed["ours"][key]
        theirs, plain = timed["lm-eval"].get(key), timed["plain"][key]
        close, gap = disagreement(
            workload.kind, spec, requests, ours["output"], (theirs or plain)["output"]
        )
        agreed &= close
        if theirs and workload.kind != "sample":
            ratios[key[1]].append(theirs["seconds"] / ours["seconds"])
        print_row(
            key[0],
            len(requests),
            f"{ours['seconds']:.2f}",
            f"{theirs['seconds'] / ours['seconds']:.1f}x ({batches[key[0]]})" if theirs else "-",
            workload.target or "-",
            f"{plain['seconds'] / ours['seconds']:.1f}x",
            f"{ours['operations'] / ours['seconds'] / rate:.0%}",
            gap if close else f"{gap} DIFFERS",
        )
    means = [
        f"{statistics.geometric_mean(r):.1f}x at size {size}" for size, r in ratios.items() if r
    ]
    print(f"\nGeometric mean over lm-eval, sampling aside: {', '.join(means)}.", flush=True)
    return agreed


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--only", default="", help="workloads whose name contains this")
    parser.add_argument("--seed", type=int, default=1, help="draws other items")
    given = parser.parse_args()
    mirror = os.environ.get("PAPERCLAIMS_DATA_MIRROR")
    files = PublicFiles(default_folder() / "data", Path(mirror) if mirror else None)
    rate, agreed, batches = best_multiply_rate(), True, {}
    print(
        f"{torch.get_num_threads()} threads; best float32 multiply rate {rate / 1e9:.0f} GFLOP/s."
    )
    for spec in given.models:
        data = Data(files, AutoTokenizer.from_pretrained(spec), given.seed)
        jobs = {
            (name, size): workload.build(data, workload.small * size)
            for name, workload in WORKLOADS.items()
            for size in SIZES
            if given.only in name
        }
        batches = batches or in_own_process(best_batches, spec, jobs)
        agreed &= compare(spec, jobs, batches, rate)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
