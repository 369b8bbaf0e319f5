"""Times each paper's main library call at a usual size and at ten times that.

python benchmarks/methods.py [PAPER...]

Times are processor seconds on one thread, with the cache off. A ratio near 10 is linear growth.
"""

import argparse
import gc
import multiprocessing
import sys
import time

from method_calls import (
    control,
    detection,
    interpretability,
    learning,
    privacy,
    safety,
    security,
    society,
)
from method_calls.common import Method

from paperclaims.impl.threads import one_thread

AREAS = (safety, security, detection, privacy, interpretability, society, control, learning)
METHODS = {
    name: method
    for area in AREAS
    for name, method in vars(area).items()
    if isinstance(method, Method)
}


def seconds(method, size):
    with one_thread():
        call = method.build(size)
        gc.collect()
        start = time.process_time()
        call()
        return time.process_time() - start


def at_both_sizes(method):
    seconds(method, method.size)  # The first call imports, loads and packs weights.
    return seconds(method, method.size), seconds(method, 10 * method.size)


def print_row(paper):
    method = METHODS[paper]
    small, large = at_both_sizes(method)
    print(
        f"| {paper} | `{method.call}` | {method.size:,} {method.unit} "
        f"| {small:.2f} | {large:.2f} | {large / small:.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", nargs="*", metavar="PAPER", help="by default, all of them")
    papers = parser.parse_args().papers or METHODS
    if unknown := [paper for paper in papers if paper not in METHODS]:
        parser.error(f"no paper is called {unknown[0]}: choose from {', '.join(sorted(METHODS))}")
    print("| paper | call | size | seconds | at ten times the size | ratio |")
    print("|---|---|---|---|---|---|", flush=True)
    gc.freeze()
    failed = []
    for paper in papers:
        # A process each gives the models' memory back. Forking saves importing torch each time.
        child = multiprocessing.get_context("fork").Process(target=print_row, args=(paper,))
        child.start()
        child.join()
        if child.exitcode:
            failed.append(paper)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
