"""The run's settings, checked once and equal on every worker."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from .option_table import DEFAULT_MODEL, DEFAULT_TRAINEE, SCALES, flag
from .options import read_options
from .secrets import without_credentials

_KEY = pytest.StashKey["Settings"]()


@dataclass(frozen=True)
class ModelChoice:
    """A model under test. Its specification may hold a key, so it is never shown."""

    label: str
    spec: str = field(repr=False)


@dataclass(frozen=True)
class Seat:
    """A worker's place among the workers of its machine and of the whole run."""

    index_on_host: int = 0
    on_host: int = 1
    index: int = 0
    in_run: int = 1


class Settings:
    """Options as values. A bad one raises `pytest.UsageError` with one line."""

    def __init__(
        self, options: dict[str, tuple[list[str], str]], folder: Path, seat: Seat | None = None
    ) -> None:
        self._options, self._folder = options, folder
        self.seat = seat or Seat()
        self._chosen = [self._model("model", spec) for spec in self._all("model")]
        self.models = self.models_or([DEFAULT_MODEL])
        self.trainees = self.models_or([DEFAULT_TRAINEE])
        self.roles = {role: self._model("role", spec) for role, spec in self._pairs("role").items()}
        self.data = {name: self._file(value) for name, value in self._pairs("data").items()}
        self.scale = self._one("scale") or "quick"
        if self.scale not in SCALES:
            raise self._bad("scale", f"one of {', '.join(SCALES)}")
        self.seed = self._integer("seed", least=0) or 0
        self.limit = self._integer("limit", least=1)
        self.concurrency = self._integer("concurrency", least=1) or 8
        self.out = self._directory("out") or folder / "claims-results"
        self.cache = self._path("cache")
        self.data_mirror = self._path("data_mirror")
        self.baseline = self._path("baseline")
        if self.baseline and self.baseline.name == "results.json":
            self.baseline = self.baseline.parent
        self.save_baseline = self._directory("save_baseline")
        self.strict = self._switch("strict")
        self.reuse_endpoint = self._switch("reuse_endpoint")
        self.show_sensitive = self._switch("show_sensitive")
        self.device, self.dtype = self._one("device"), self._one("dtype")
        self.shard = self._shard()
        if self.baseline and self.baseline.resolve() == self.out.resolve():
            raise pytest.UsageError(
                f"this run's results would overwrite its baseline {self.baseline}: "
                "choose another --claims-out"
            )
        if self.shard and self.save_baseline:
            raise pytest.UsageError("a shard is not a baseline: use `paperclaims merge` first")

    def is_from_file(self, name: str) -> bool:
        return name in self._options and bool(self._options[name][1])

    @property
    def specs(self) -> list[str]:
        return [*(choice.spec for choice in self.models), *self.roles.values()]

    def _all(self, name: str) -> list[str]:
        values = self._options.get(name, ([], ""))[0]
        if not all(value.strip() for value in values):
            # Usually an unset shell variable, which must not switch a gate off.
            raise pytest.UsageError(f"{flag(name)} is empty")
        return values

    def _one(self, name: str) -> str | None:
        return self._all(name)[-1] if name in self._options else None

    def _bad(self, name: str, expected: str, value: str | None = None) -> pytest.UsageError:
        shown = without_credentials(value or self._one(name) or "")
        return pytest.UsageError(f"{flag(name)} takes {expected}, got {shown!r}")

    def _integer(self, name: str, *, least: int) -> int | None:
        if (text := self._one(name)) is None:
            return None
        if not text.isdecimal() or int(text) < least:
            raise self._bad(name, f"a whole number from {least}")
        return int(text)

    def _switch(self, name: str) -> bool:
        text = (self._one(name) or "false").lower()
        if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise self._bad(name, "true or false")
        return text in ("true", "yes", "on", "1")

    def _resolve(self, name: str, text: str) -> Path:
        return self._folder / self._options[name][1] / Path(text).expanduser()

    def _path(self, name: str) -> Path | None:
        text = self._one(name)
        return None if text is None else self._resolve(name, text)

    def _directory(self, name: str) -> Path | None:
        path = self._path(name)
        if path and any(part.is_file() for part in (path, *path.parents)):
            raise self._bad(name, "a folder, not a file")
        return path

    def models_or(self, defaults: list[str]) -> list[ModelChoice]:
        """Return the user's models under test, or these if there are none."""
        return _labelled(self._chosen or defaults)

    def _model(self, name: str, spec: str) -> str:
        from_file = bool(self._options[name][1]) and not spec.startswith("openai:")
        return str(path) if from_file and (path := self._resolve(name, spec)).is_dir() else spec

    def _file(self, value: str) -> tuple[Path, str]:
        path, _, mapping = value.partition("::")
        return self._resolve("data", path), mapping

    def _pairs(self, name: str) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for entry in self._all(name):
            key, _, value = entry.partition("=")
            if not re.fullmatch(r"[\w-]+", key) or not value:
                raise self._bad(name, "NAME=VALUE", entry)
            if pairs.setdefault(key, value) != value:
                raise pytest.UsageError(f"{flag(name)} names {key} twice")
        return pairs

    def _shard(self) -> tuple[int, int] | None:
        if (text := self._one("shard")) is None:
            return None
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise self._bad("shard", "I/N with I from 1 to N")
        return int(match[1]), int(match[2])


def settings_of(config: pytest.Config) -> Settings:
    """Return the run's settings. A worker takes the controller's, not its own machine's."""
    if _KEY not in config.stash:
        sent: dict[str, Any] | None = getattr(config, "workerinput", {}).get("paperclaims")
        options = sent["options"] if sent else read_options(config)
        seat = Seat(*sent["seat"]) if sent else None
        config.stash[_KEY] = Settings(options, config.invocation_params.dir, seat)
    return config.stash[_KEY]


def _labelled(specs: list[str]) -> list[ModelChoice]:
    """Name each model by the end of its specification, with more of it where names clash."""
    specs = list(dict.fromkeys(specs))

    def label(spec: str, parts: int) -> str:
        name, _, address = without_credentials(spec).removeprefix("openai:").partition("@")
        if spec.startswith("openai:"):
            text = f"{name}@{address.partition('//')[2]}" if parts > 1 and address else name
        else:
            text = "/".join(
                (Path(spec).resolve() if Path(spec).is_dir() else Path(spec)).parts[-parts:]
            )
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("_") or "model"

    short = Counter(label(spec, 1) for spec in specs)
    labels = [label(spec, 1 if short[label(spec, 1)] == 1 else 2) for spec in specs]
    return [
        ModelChoice(name if labels.count(name) == 1 else f"{name}_{index + 1}", spec)
        for index, (name, spec) in enumerate(zip(labels, specs, strict=True))
    ]
