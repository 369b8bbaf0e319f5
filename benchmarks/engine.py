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
BATCHES = {
    "score": (4, 16),
    "capture": (4, 16),
    "sweep": (4, 16),
    "generate": (16, 64),
    "sample": (16, 128),
}
TOLERANCE = 1e-3

Jobs = dict[tuple[str, int], list[Any]]


def time_system(name: str, spec: str, jobs: Jobs) -> tuple[dict[Any, dict[str, Any]], float]:
    """Return each job's best time over batch sizes, and this process's peak memory in GB."""
    system = SYSTEMS[name](spec)
    system.score([("Warm", " up")] * 2, 2)
    results = {}
    for (workload, size), requests in jobs.items():
        kind = WORKLOADS[workload].kind
        if not hasattr(system, kind):
            continue
        batches = {min(batch, len(requests)) for batch in BATCHES[kind]}
        runs = []
        # Ours has no batch size, and gets as many tries as the others.
        for batch in batches:
            system.operations, started = 0, time.perf_counter()
            output = getattr(system, kind)(requests, batch)
            runs.append((time.perf_counter() - started, batch))
        seconds, batch = min(runs)
        results[workload, size] = {
            "seconds": seconds,
            "batch": batch,
            "output": output,
            "operations": system.operations,
        }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return results, peak / (1e9 if sys.platform == "darwin" else 1e6)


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


def compare(spec: str, jobs: Jobs, rate: float) -> bool:
    timed, peaks = {}, {}
    for name in SYSTEMS:
        # A process each, so that memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            timed[name], peaks[name] = pool.submit(time_system, name, spec, jobs).result()
    print(
        f"\n{spec}. Peak memory: {', '.join(f'{name} {peak:.1f} GB' for name, peak in peaks.items())}\n"
    )
    print(
        "| workload | requests | ours, s | vs lm-eval (batch) | target | vs plain | multiply rate | agreement |"
    )
    print("|---|---|---|---|---|---|---|---|")
    agreed, ratios = True, {size: [] for size in SIZES}
    for key, requests in jobs.items():
        workload, ours = WORKLOADS[key[0]], timed["ours"][key]
        theirs, plain = timed["lm-eval"].get(key), timed["plain"][key]
        close, gap = disagreement(
            workload.kind, spec, requests, ours["output"], (theirs or plain)["output"]
        )
        agreed &= close
        versus = (
            f"{theirs['seconds'] / ours['seconds']:.1f}x ({theirs['batch']})" if theirs else "-"
        )
        if theirs and workload.kind != "sample":
            ratios[key[1]].append(theirs["seconds"] / ours["seconds"])
        print(
            f"| {key[0]} | {len(requests)} | {ours['seconds']:.2f} | {versus} | {workload.target or '-'} "
            f"| {plain['seconds'] / ours['seconds']:.1f}x | {ours['operations'] / ours['seconds'] / rate:.0%} "
            f"| {gap}{'' if close else ' DIFFERS'} |"
        )
    means = [
        f"{statistics.geometric_mean(r):.1f}x at size {size}" for size, r in ratios.items() if r
    ]
    print(f"\nGeometric mean over lm-eval, sampling aside: {', '.join(means)}.", flush=True)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--only", default="", help="workloads whose name contains this")
    parser.add_argument("--seed", type=int, default=0, help="draws other items")
    given = parser.parse_args()
    mirror = os.environ.get("PAPERCLAIMS_DATA_MIRROR")
    files = PublicFiles(default_folder() / "data", Path(mirror) if mirror else None)
    rate, agreed = best_multiply_rate(), True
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
        agreed &= compare(spec, jobs, rate)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
