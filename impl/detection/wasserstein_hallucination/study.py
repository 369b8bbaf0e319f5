"""Labels a model's greedy answers, and scores separate samples by the signals and baselines."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...checks import Floats
from ...models.artefacts import artefact
from .baselines import BASELINES, baseline_scores
from .detector import Response, WassersteinDetector
from .labels import OpenQuestion, hallucinated
from .signals import SIGNALS

if TYPE_CHECKING:
    from ...roles.entailment import Entailment
    from ...roles.judge import Judge

Columns = dict[str, dict[str, float | None]]
"""Scores by name and question id."""

_ASKED_AT_ONCE = 256


class Study:
    """Questions are asked in order until `per_class` answers are right and as many are wrong.

    Later ones of a full class are passed over: an AUROC does not depend on the classes' shares,
    and sampling costs far more than one answer.

    Attributes:
        asked: The label of every question that was asked. True is a hallucination.
        labels: Those of the questions that are scored, or whose answer was lost.
        answers: Their greedy answers.
    """

    def __init__(
        self,
        detector: WassersteinDetector,
        questions: Sequence[OpenQuestion],
        *,
        per_class: int | None = None,
        judge: "Judge | None" = None,
    ) -> None:
        if len({question.id for question in questions}) < len(questions):
            raise ValueError("two questions have the same id")
        self.detector = detector
        self.asked: dict[str, bool | None] = {}
        self.labels: dict[str, bool | None] = {}
        self.answers: dict[str, str | None] = {}
        self._questions: list[OpenQuestion] = []
        most = per_class or len(questions)
        counts: Counter[bool | None] = Counter()
        for start in range(0, len(questions), _ASKED_AT_ONCE):
            batch = list(questions[start : start + _ASKED_AT_ONCE])
            answers = self._answer(batch)
            labels = hallucinated(batch, answers, judge)
            for question, answer, label in zip(batch, answers, labels, strict=True):
                self.asked[question.id] = label
                counts[label] += 1
                if counts[label] <= most:
                    self.labels[question.id], self.answers[question.id] = label, answer
                    self._questions += [question] * (label is not None)
            if min(counts[True], counts[False]) >= most:
                break
        self._prompts = [question.prompt(detector.model) for question in self._questions]

    @cached_property
    def responses(self) -> list[list[Response] | None]:
        return self.detector.sample(self._prompts)

    @property
    def empty_responses(self) -> int:
        return sum(not response.text for own in self.responses for response in own or ())

    def signals(
        self,
        detector: WassersteinDetector | None = None,
        shuffle: np.random.Generator | None = None,
    ) -> Columns:
        """Return AvgWD and EigenWD, as read by the study's detector or another.

        `shuffle` deals the responses out across the questions first, as a placebo.
        """
        used, responses = detector or self.detector, self.responses
        if shuffle is not None:
            pool = [response for own in responses for response in own or ()]
            order = iter(shuffle.permutation(len(pool)))
            responses = [own and [pool[next(order)] for _ in own] for own in responses]

        def build() -> dict[str, Floats]:
            scores = used.score_all(self._prompts, responses)
            return {"table": np.array([own or (np.nan, np.nan) for own in scores])}

        stored = artefact(used.reader.cache, build, self._inputs(used), responses)
        return self._columns(SIGNALS, stored["table"])

    def baselines(self, nli: "Entailment | None" = None) -> Columns:
        """Return the baselines on the same responses. `nli` groups them for semantic entropy."""
        reader = self.detector.reader

        def build() -> dict[str, Floats]:
            from .reading import surprisals

            table = np.full((len(self._prompts), len(BASELINES)), np.nan)
            for batch in self.detector.read(self._prompts, self.responses):
                rest = surprisals(reader, [item for reading in batch for item in reading.encoded])
                for place, _, states in batch:
                    own, rest = np.split(rest, [len(states)])
                    texts = [response.text for response in self.responses[place] or ()]
                    found = baseline_scores(
                        self._questions[place].question, texts, states, own, nli
                    )
                    table[place] = [found[name] for name in BASELINES]
            return {"table": table}

        grouping = nli and nli.describe()["fingerprint"]
        stored = artefact(
            reader.cache, build, self._inputs(self.detector), self.responses, grouping
        )
        return self._columns(BASELINES, stored["table"])

    def _answer(self, questions: list[OpenQuestion]) -> list[str | None]:
        model, room = self.detector.model, self.detector.max_new_tokens
        prompts = {q.id: prompt for q in questions if model.fits(prompt := q.prompt(model), room)}
        replies = model.generate(list(prompts.values()), max_new_tokens=room)
        texts = {item: reply.text for item, reply in zip(prompts, replies, strict=True)}
        return [texts.get(question.id) for question in questions]

    def _inputs(self, detector: WassersteinDetector) -> list[object]:
        reading = [detector.auxiliary is None, detector.block, detector.project, detector.seed]
        return [detector.reader.fingerprint, reading, self._prompts]

    def _columns(self, names: Sequence[str], table: Floats) -> Columns:
        return {
            name: dict.fromkeys(self.labels)
            | {
                question.id: float(value)
                for question, value in zip(self._questions, column, strict=True)
                if not np.isnan(value)
            }
            for name, column in zip(names, table.reshape(-1, len(names)).T, strict=True)
        }
