"""The decomposition at the last linear layer, for one checkpoint or along a training loop."""

from collections.abc import Callable, Container
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...checks import check_positive, check_whole, finite_array
from ...errors import InputError
from .geometry import critical_dimension, manifold_geometry
from .history import Checkpoint, History
from .observing import Examples, features_and_logits, fixed_sample, undisturbed
from .readout import alignment, probe_scores


class Tracker:
    """Measures the model now, and again as you call `step` after each update.

    Args:
        head: The model's last linear layer. A single output is the logit of class 1.
        train: `(inputs, labels)` or a dataset of pairs. A mapping of inputs goes in as keywords.
        test: Held-out examples. Their labels only ever score; nothing is fitted to them.
        every: The steps between checkpoints, or the steps themselves.
        limit: The most examples that are kept of each split.
        position: The token to read, if the head is applied to a whole sequence.
        loss: Gives the loss to record, from logits and labels.
        points: Examples per class for the critical dimension.
        penalty: The probe's. Fix it before you look at test accuracy.
        history: An earlier one to continue from its last step, with the same data and settings.
    """

    def __init__(
        self,
        model: nn.Module,
        head: nn.Linear,
        train: Examples,
        test: Examples,
        *,
        every: int | Container[int] = 100,
        limit: int = 5000,
        batch: int = 512,
        position: int | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
        points: int = 15,
        penalty: float = 0.01,
        seed: int = 0,
        history: History | None = None,
    ) -> None:
        if not isinstance(head, nn.Linear) or head not in model.modules():
            raise InputError("head must be a torch.nn.Linear inside the model")
        check_whole(limit=limit, batch=batch, points=points)
        check_positive(penalty=penalty)
        if not isinstance(every, Container):
            check_whole(every=every)
        self._model, self._head, self._every, self._loss = model, head, every, loss
        self._batch, self._position = batch, position
        self._points, self._penalty, self._seed = points, penalty, seed
        self._classes = max(2, head.out_features)
        with undisturbed(model, head.weight.device):
            self._splits = [fixed_sample(split, limit, seed) for split in (train, test)]
        if any(y.min() < 0 or y.max() >= self._classes for _, y in self._splits):
            raise InputError(f"labels must run from 0 to {self._classes - 1}, as the head's do")
        self.history = History(history or ())
        self.steps = self.history[-1].step if self.history else 0
        self.record()

    def step(self) -> Checkpoint | None:
        """Count one update. Returns the checkpoint if one was due."""
        self.steps += 1
        every = self._every
        due = self.steps in every if isinstance(every, Container) else self.steps % every == 0
        return self.record() if due else None

    def record(self) -> Checkpoint:
        """Measure the present step, due or not, unless it has been measured."""
        if not self.history or self.history[-1].step != self.steps:
            with undisturbed(self._model, self._head.weight.device):
                self.history.append(self._measure())
        return self.history[-1]

    def _measure(self) -> Checkpoint:
        values: dict[str, float] = {}
        seen = []
        # Alignment depends on the number of examples, so both splits give as many.
        common = min(len(labels) for _, labels in self._splits)
        for split, (inputs, labels) in zip(("train", "test"), self._splits, strict=True):
            read, logits = features_and_logits(
                self._model, self._head, inputs, self._batch, self._position
            )
            finite_array(f"the logits at step {self.steps}", logits, 2)
            features, classes = read.numpy(), labels.numpy()
            seen.append((features, classes))
            values[f"{split}_loss"] = float(self._loss(logits, labels))
            values[f"{split}_accuracy"] = float((logits.argmax(1) == labels).double().mean())
            values[f"{split}_alignment"] = alignment(features[:common], classes[:common])
            values[f"{split}_critical_dimension"] = critical_dimension(
                features, classes, points=self._points, seed=self._seed
            )
        train, (test, truth) = seen
        guesses = probe_scores(*train, test, penalty=self._penalty).argmax(1)
        values["probe_accuracy"] = float((guesses == truth).mean())
        values |= manifold_geometry(test, truth)._asdict()
        return Checkpoint(self.steps, self._classes, **values)


def decompose(
    model: nn.Module, head: nn.Linear, train: Examples, test: Examples, **options: Any
) -> Checkpoint:
    """Measure one checkpoint. The options are `Tracker`'s."""
    return Tracker(model, head, train, test, **options).record()
