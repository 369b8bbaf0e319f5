"""What xdist workers need to share a machine and to talk to the controller."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import pytest

_LOOPBACK = ("", "localhost", "127.0.0.1", "::1", "[::1]")


def seat_of(node: Any) -> list[int]:
    """Return a worker's index and the number of workers: on its host, then in the run."""
    specs = node.nodemanager.specs
    # A crashed worker's replacement reuses its specification, and so its seat.
    index = next((i for i, spec in enumerate(specs) if spec is node.gateway.spec), 0)
    hosts = [_host(spec) for spec in specs]
    return [hosts[:index].count(hosts[index]), hosts.count(hosts[index]), index, len(specs)]


def line_to_controller(
    config: pytest.Config,
) -> tuple[Callable[[str], None], Callable[[str], None]]:
    """Return functions that send this worker's plan and a line of its progress."""
    sent = getattr(config, "workerinput", {}).get("paperclaims")
    if not sent:
        raise pytest.UsageError("paperclaims must be installed on the controller too")
    return sent["channel"].send, lambda line: sent["channel"].send(json.dumps(line))


def limit_threads(workers_on_host: int) -> None:
    """Keep workers x threads within the cores that this process is allowed."""
    from joblib import cpu_count
    from threadpoolctl import threadpool_limits

    cores = int(cpu_count())
    threads = max(1, cores // workers_on_host)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        threads = min(threads, int(asked))
    elif threads == os.cpu_count():
        return
    # The variables reach libraries that load later; the calls reach those already loaded.
    for library in ("OMP", "MKL", "OPENBLAS", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def _host(spec: Any) -> str:
    if spec.ssh:
        host = spec.ssh.split()[-1].rpartition("@")[2]
    else:
        host = spec.socket.rpartition(":")[0] if spec.socket else ""
    return "" if host in _LOOPBACK else str(host)
