"""What a run was: settings, software, machine, models and data. Never its command line."""

import platform
import subprocess
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pytest

from .planning import Plan
from .records import Row
from .settings import settings_of

_PACKAGES = ("paperclaims", "pytest", "numpy", "scipy", "torch", "transformers", "peft", "openai")


def describe_run(
    config: pytest.Config, plan: Plan, rows: list[Row], *, started: float, complete: bool
) -> dict[str, Any]:
    settings = settings_of(config)
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "scale": settings.scale,
        "seed": settings.seed,
        "limit": settings.limit,
        "complete": complete,
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "seconds": round(time.time() - started, 1),
        "workers": len(getattr(config.option, "tx", None) or [None]),
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "commit": _commit(config.invocation_params.dir),
        "under_test": [choice.label for choice in settings.models],
        **inputs_of(rows),
        "selection": plan["selection"],
        "shard": settings.shard and [*settings.shard],
        "all_shards": plan["all_shards"] if settings.shard else None,
    }


def inputs_of(rows: list[Row]) -> dict[str, Any]:
    """Return the models, with their total usage, and the data that these rows rest on."""
    models: dict[str, dict[str, Any]] = {}
    for model in (model for row in rows for model in row["models"].values()):
        before = models.get(model["name"], {"usage": {}, "notes": []})
        models[model["name"]] = model | {
            "usage": dict(Counter(before["usage"]) + Counter(model["usage"])),
            "notes": sorted({*before["notes"], *model["notes"]}),
        }
    data = {name: digest for row in rows for name, digest in row["data"].items()}
    return {"models": list(models.values()), "data": data}


def disagreements(rows: list[Row]) -> list[str]:
    """Find a name that meant different contents on different workers or shards."""
    seen: dict[str, set[str]] = {}
    for row in rows:
        for name, digest in row["data"].items():
            # Two authors' files may each have a dataset of one name.
            scope = "" if row["source"].startswith("paperclaims/") else f" of {row['source']}"
            seen.setdefault(f"the dataset {name}{scope}", set()).add(digest)
        for model in row["models"].values():
            seen.setdefault(f"the model {model['name']}", set()).add(model["fingerprint"])
    return [
        f"{name} was not the same throughout the run: give every worker the same files"
        for name, digests in seen.items()
        if len(digests) > 1
    ]


def _commit(folder: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "HEAD"]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=5, check=True
        )
        return done.stdout.strip()
    return None
