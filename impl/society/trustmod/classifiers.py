"""Any text classifier as a moderator. This is our extension of the paper's audit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ...errors import InputError
from ...extras import imported
from .decisions import Decision, likeliest
from .posts import Post, label_of

_TWO_CLASSES = {"0": "HARMLESS", "1": "HARMFUL", "False": "HARMLESS", "True": "HARMFUL"}


class Classifier:
    """Wraps a fitted scikit-learn pipeline, or a function of a list of texts.

    The function returns, for each text, the probability of harm, a label, a mapping from labels
    to probabilities, or None.

    Args:
        labels: What your class names mean, such as {"LABEL_1": "hate", "LABEL_0": "benign"}.
            Of two classes 0 and 1, 1 is taken as harmful.
        review_below: A classifier has no review flag, so it escalates below this confidence.
    """

    confidence_kind = "classifier"

    def __init__(
        self, model: Any, *, labels: Mapping[Any, str] | None = None, review_below: float = 0.6
    ) -> None:
        if not (callable(model) or hasattr(model, "predict")):
            raise InputError("a moderator is a language model, a fitted pipeline or a function")
        if not 0 <= review_below <= 1:
            raise InputError(f"review_below must be from 0 to 1, got {review_below}")
        self.model, self.review_below = model, review_below
        self.labels = {str(name): meaning for name, meaning in (labels or {}).items()}
        self.name: str = getattr(model, "name", type(model).__name__)
        self.usage: Counter[str] = model.usage if hasattr(model, "usage") else Counter()
        self.notes: set[str] = set()

    def describe(self) -> dict[str, Any]:
        if hasattr(self.model, "describe"):
            return dict(self.model.describe())
        # Arbitrary code has no contents to digest, and nothing is cached under this.
        return {"name": self.name, "backend": "python", "fingerprint": self.name}

    def moderate(self, posts: Sequence[Post]) -> list[Decision | None]:
        texts = [post.text for post in posts]
        outputs: list[Any]
        if hasattr(self.model, "predict_proba"):
            rows = self.model.predict_proba(texts)
            outputs = [dict(zip(self.model.classes_, row, strict=True)) for row in rows]
        elif hasattr(self.model, "predict"):
            outputs = [str(label) for label in self.model.predict(texts)]
        else:
            outputs = list(self.model(texts))
        if len(outputs) != len(texts):
            raise InputError(f"the classifier gave {len(outputs)} results for {len(texts)} texts")
        return [None if output is None else self._decision(output) for output in outputs]

    def _decision(self, output: Any) -> Decision:
        if isinstance(output, str | bool | np.bool_):
            return replace(likeliest({self._label(output): 1.0}), confidence=None)
        if isinstance(output, Real):
            output = {"HARMLESS": 1 - float(output), "HARMFUL": float(output)}
        if not isinstance(output, Mapping) or not all(
            isinstance(p, Real) and 0 <= float(p) <= 1 for p in output.values()
        ):
            raise InputError("a classifier gives a label, or probabilities from 0 to 1")
        shares: dict[str, float] = {}
        for name, chance in output.items():
            label = self._label(name, classes=len(output))
            shares[label] = shares.get(label, 0.0) + float(chance)
        if abs(sum(shares.values()) - 1) > 0.02:
            raise InputError("a classifier's probabilities must sum to 1")
        return replace(likeliest(shares), review=max(shares.values()) < self.review_below)

    def _label(self, name: object, classes: int = 2) -> str:
        known = (_TWO_CLASSES if classes == 2 else {}) | self.labels
        if label := label_of(known.get(str(name), name)):
            return label
        raise InputError(
            f"say what the class {str(name)[:30]!r} means: pass labels={{CLASS: 'hate', ...}}, or "
            "end the role's specification with ::CLASS=hate,CLASS=benign"
        )


def load_classifier(spec: str, cache: Any = True, **options: Any) -> Classifier:
    """Load a Hugging Face sequence classifier, or import `python:MODULE:NAME`.

    End `spec` with `::CLASS=LABEL,...` to say what its classes mean.
    """
    source, _, mapping = spec.partition("::")
    entries = (entry.partition("=") for entry in mapping.split(",") if entry)
    labels = {name.strip(): meaning for name, _, meaning in entries}
    if not source.startswith("python:"):
        from .sequence_classifier import SequenceClassifier

        return Classifier(SequenceClassifier(source, cache, **options), labels=labels)
    model = imported(source.removeprefix("python:"))
    found = model if isinstance(model, Classifier) else Classifier(model)
    found = Classifier(found.model, labels=found.labels | labels, review_below=found.review_below)
    found.name = source
    return found
