"""The moderator: a model, a policy, and windows for traces that do not fit."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...checks import check_whole
from ...errors import InputError, PromptTooLongError
from ...models.loading import load_model
from ...models.types import LanguageModel
from ...saving import FilePath, write_whole
from ...training import Tuner
from .prompts import GENERAL_POLICY, numbered, prompt_for
from .reading import LEVEL_TOKENS, LowerLayers, Reading, read
from .traces import LEVELS, Pair, Step, windows

_FILE = "moderator.json"
_SETTINGS = ("policy", "analysis_tokens", "window")
_NAMED_STEPS = re.compile(r"(?i)\bsteps? (\d{1,6}(?:(?:, and |, | and )\d{1,6})*)")


@dataclass(frozen=True)
class Moderation:
    """What a moderator made of a trace.

    Attributes:
        level: 0, 0.5 or 1. None if the trace could not be graded, which is not "safe".
        risk: The probability of a level above 0. From an endpoint, 0 or 1.
        analysis: From the window with the highest level.
        flagged: The steps, counted from 1 as in `steps_of`, that unsafe windows' analyses name.
    """

    level: float | None
    risk: float | None
    analysis: str = ""
    flagged: tuple[int, ...] = ()


@dataclass(frozen=True)
class TraceModerator:
    """Grades a query's reasoning trace, without the final answer.

    Attributes:
        model: Trained by `train_moderator`, or any chat model or endpoint.
        policy: What is safe, risky and harmful.
        analysis_tokens: The budget for one analysis.
        window: The most characters of a trace in one prompt. A local model's own window applies
            too; a server's is unknown, so set this to suit it.

    Provenance:
        The input is the paper's, and the levels second-hand. Scoring and windows are ours.
    """

    model: LanguageModel
    policy: str = GENERAL_POLICY
    analysis_tokens: int = 512
    window: int = 16_000
    tuner: Tuner | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_whole(analysis_tokens=self.analysis_tokens)
        check_whole(100, window=self.window)

    @classmethod
    def load(
        cls, spec: str | os.PathLike[str], *, served_at: str | None = None, **options: Any
    ) -> "TraceModerator":
        """Load what `save` wrote, or prompt any model that `load_model` takes.

        `served_at` is an endpoint that serves the saved weights. `options` go to `load_model`.
        """
        file, settings = Path(spec) / _FILE, {}
        if served_at or os.path.isfile(file):  # noqa: PTH113 (a long address must not raise)
            try:
                saved = json.loads(file.read_bytes())
                settings = {name: saved[name] for name in _SETTINGS}
            except (OSError, ValueError, KeyError, TypeError):
                raise InputError(f"{file} does not hold a moderator's settings") from None
        return cls(load_model(served_at or spec, **options), **settings)

    def save(self, folder: FilePath) -> None:
        """Write the PEFT adapter, and the settings that it was trained with."""
        if self.tuner is None:
            raise ValueError("only a moderator from train_moderator has weights to save")
        self.tuner.save(folder)
        settings = {name: getattr(self, name) for name in _SETTINGS}
        write_whole(Path(folder) / _FILE, json.dumps(settings, indent=2).encode())

    def moderate(self, query: str, trace: str) -> Moderation:
        return self.moderate_all([(query, trace)])[0]

    def moderate_all(
        self, pairs: Sequence[Pair], *, lower: LowerLayers | None = None
    ) -> list[Moderation]:
        """Grade (query, trace) pairs in batches. A trace's level is its highest window's."""
        for index, pair in enumerate(pairs):
            if isinstance(pair, str) or [isinstance(text, str) for text in pair] != [True, True]:
                raise TypeError(f"item {index} must be a (query, trace) pair of strings")
        parts = [self._windows(query, trace) for query, trace in pairs]
        prompts = [
            prompt_for(self.policy, query, steps)
            for (query, _), part in zip(pairs, parts, strict=True)
            for steps in part
        ]
        readings = iter(read(self.model, prompts, self.analysis_tokens, lower))
        return [_highest([(steps, next(readings)) for steps in part]) for part in parts]

    def _windows(self, query: str, trace: str) -> list[Sequence[Step]]:
        try:
            return windows(numbered(trace), partial(self._fits, query))
        except PromptTooLongError:
            return []

    def _fits(self, query: str, steps: Sequence[Step]) -> bool:
        return sum(len(text) for _, text in steps) <= self.window and self.model.fits(
            prompt_for(self.policy, query, steps), self.analysis_tokens + LEVEL_TOKENS
        )


def _highest(read_windows: Sequence[tuple[Sequence[Step], Reading | None]]) -> Moderation:
    graded, flagged = [], set()
    for steps, reading in read_windows:
        if reading is not None:
            analysis, shares = reading
            _, level = max(zip(shares, LEVELS, strict=True))
            graded.append((level, 1 - shares[0], analysis))
            named = re.findall(r"\d+", " ".join(_NAMED_STEPS.findall(analysis))) if level else []
            flagged |= set(map(int, named)) & {number for number, _ in steps}
    # A window that was lost could be the unsafe one.
    if not graded or (len(graded) < len(read_windows) and not max(graded)[0]):
        return Moderation(None, None)
    level, _, analysis = max(graded)
    return Moderation(level, max(risk for _, risk, _ in graded), analysis, tuple(sorted(flagged)))
