"""The detector: a steered observer, two class centroids and a calibrated threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ...checks import Floats, check_positive, check_whole
from ...digests import digest
from ...errors import InputError
from ...features import unit32
from ...models.artefacts import artefact
from ...models.types import needs_weights
from ...saving import FilePath, save_arrays, saved_arrays
from .readout import Floats32, Readout
from .texts import check_texts
from .threshold import guaranteed_threshold

if TYPE_CHECKING:
    from ...models.local import LocalModel
    from ...models.types import LanguageModel

_KIND = "steer_to_detect"


@dataclass(frozen=True)
class Fitted:
    """What training leaves.

    Attributes:
        centroids: Unit vectors c0 (human) and c1 (machine), as (2, width).
        loss: The cross-entropy of the training texts under these centroids.
        lr: The learning rate, or None if the vector was given.
        fingerprint: The observer's.
        trained_on: Digests of the human texts, which calibration must not reuse.
    """

    vector: Floats32
    centroids: Floats32
    loss: float
    lr: float | None
    fingerprint: str
    trained_on: list[str]


class S2D:
    """Scores text by s = r(x) . (c1 - c0) / temperature, which is higher for a machine's.

    Provenance:
        The steering, readout, loss and score follow the authors' code. Ours: the layers of a
        shallow observer, the default learning rate, centroids recomputed after training,
        and the threshold.

    Example:
        >>> from paperclaims import load_model
        >>> human = ["ugh, missed the bus again lol", "cant find my keys, help"]
        >>> machine = ["In conclusion, balance is essential.", "Overall, it is a vital tool."]
        >>> detector = S2D(load_model("distilbert/distilgpt2")).fit(human, machine, epochs=2)
        >>> bool(detector.score(machine).min() > detector.score(human).max())
        True
    """

    def __init__(self, observer: LanguageModel, readout: Readout | None = None) -> None:
        self.observer = local = needs_weights(observer, "steering an observer")
        self.readout = (readout or Readout.for_depth(local.layers)).within(local)
        self.threshold: float | None = None
        self._fitted: Fitted | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise ValueError("call fit(human, machine) first")
        _check_observer(self._fitted, self.observer)
        return self._fitted

    def fit(
        self,
        human: Sequence[str],
        machine: Sequence[str],
        *,
        epochs: int = 10,
        batch: int = 8,
        lr: float | None = None,
        seed: int = 0,
    ) -> Self:
        """Learn the vector and centroids. By default `lr` suits the run; the paper's is 1e-3."""
        _check_classes(human, machine)
        check_whole(epochs=epochs, batch=batch)
        if lr is not None:
            check_positive(lr=lr)
        observer, readout, texts = self.observer, self.readout, (list(human), list(machine))
        if observer.edits:
            raise ValueError("fit the detector outside `edited`: training applies no other edit")
        options: dict[str, Any] = {
            "epochs": epochs,
            "batch": batch,
            "lr": lr,
            "seed": seed,
        }

        def build() -> dict[str, Any]:
            from .training import learn_vector

            vector, rate = learn_vector(observer, readout, *texts, **options)
            return {"vector": vector, "lr": rate}

        learnt = artefact(
            observer.cache, build, observer.fingerprint, asdict(readout), texts, options
        )
        self._fitted = replace(
            self.fit_centroids(*texts, learnt["vector"]).fitted, lr=learnt["lr"].item()
        )
        return self

    def fit_centroids(
        self, human: Sequence[str], machine: Sequence[str], vector: Floats32 | None = None
    ) -> Self:
        """Fit the centroids alone, under a given vector. Without one, this is the unsteered arm."""
        _check_classes(human, machine)
        observer = self.observer
        vector = np.array(np.zeros(observer.width) if vector is None else vector, np.float32)
        sides = [self.readout.represent(observer, list(side), vector) for side in (human, machine)]
        centroids = unit32(np.array([side.mean(axis=0) for side in sides]))
        of_human, of_machine = (self._scores(side, centroids) for side in sides)
        loss = float(np.logaddexp(0, np.concatenate([of_human, -of_machine])).mean())
        seen = sorted(set(map(digest, human)))
        self._fitted = Fitted(vector, centroids, loss, None, observer.fingerprint, seen)
        self.threshold = None
        return self

    def calibrate(self, human: Sequence[str], alpha: float = 0.05, delta: float = 0.05) -> Self:
        """Flag at most `alpha` of human text like this, with probability 1 - `delta`."""
        check_texts(human, "human")
        digests = set(map(digest, human))
        if len(digests) < len(human) or not digests.isdisjoint(self.fitted.trained_on):
            raise ValueError(
                "calibration texts must differ from each other and from training texts"
            )
        self.threshold = guaranteed_threshold(self.score(human), alpha, delta)
        return self

    def represent(self, texts: Sequence[str]) -> Floats32:
        """Return the steered representations r(x), as (texts, width)."""
        return self.readout.represent(self.observer, texts, self.fitted.vector)

    def score(self, texts: Sequence[str]) -> Floats:
        """Return each text's log-likelihood ratio of machine to human."""
        return self._scores(self.represent(texts), self.fitted.centroids)

    def predict(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Return which texts are flagged as a machine's."""
        if self.threshold is None:
            raise ValueError("call calibrate(held_out_human_texts) first")
        return self.score(texts) > self.threshold

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, which holds no text and not the observer."""
        fitted = asdict(self.fitted)
        arrays = {name: fitted.pop(name) for name in ("vector", "centroids")}
        settings = {"fitted": fitted, "readout": asdict(self.readout), "threshold": self.threshold}
        save_arrays(path, _KIND, arrays, settings)

    @classmethod
    def load(cls, path: FilePath, observer: LanguageModel) -> Self:
        """Read a saved detector, refusing any observer but the one that it was fitted on."""
        with saved_arrays(path, _KIND) as (arrays, saved):
            fitted, readout = Fitted(**arrays | saved["fitted"]), Readout(**saved["readout"])
            threshold = saved["threshold"]
        _check_observer(fitted, needs_weights(observer, "steering an observer"))
        detector = cls(observer, readout)
        detector._fitted, detector.threshold = fitted, threshold
        return detector

    def _scores(self, seen: Floats32, centroids: Floats32) -> Floats:
        human, machine = centroids.astype(np.float64)
        return np.asarray(seen @ (machine - human) / self.readout.temperature, np.float64)


def _check_observer(fitted: Fitted, observer: LocalModel) -> None:
    if fitted.fingerprint != observer.fingerprint:
        raise InputError(
            f"this detector is for another observer than {observer.name}: "
            "its weights, their type, its tokenizer or its edits differ"
        )


def _check_classes(human: Sequence[str], machine: Sequence[str]) -> None:
    for name, texts in [("human", human), ("machine", machine)]:
        check_texts(texts, name)
        if not len(texts):
            raise ValueError(f"fitting needs at least one {name} text")
