"""A classifier whose one pass gives both a prediction and a score for each patch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .backbone import Backbone, Weights
from .examples import class_names

TEMPERATURE = 0.05
States = Callable[[Sequence[int]], Tensor]
_KIND = "self-explaining classifier"


@dataclass(frozen=True)
class Explained:
    """Predicted classes, probabilities (images, classes) and maps (images, grid, grid)."""

    labels: list[str]
    probabilities: NDArray[np.float32]
    maps: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Classifier:
    """A backbone, weights for its last blocks, and a frozen unit vector for each class.

    Attributes:
        origin: The fingerprint of the base model that it was trained from.
    """

    backbone: Backbone
    weights: Weights
    classes: Sequence[str]
    head: Tensor
    origin: str

    @classmethod
    def adopt(
        cls, base: Backbone, tuned: Backbone, classes: Sequence[str], head: Any = None
    ) -> "Classifier":
        """Wrap a model that you fine-tuned from `base`. `head` defaults to CLIP's text head.

        The head's rows become unit vectors with no bias, so a linear head's predictions may change.
        """
        if not isinstance(base, Backbone) or not isinstance(tuned, Backbone):
            raise InputError("wrap each model first, as Backbone(model) or Backbone.load(folder)")
        classes = class_names(classes)
        shapes = [{key: w.shape for key, w in one.weights.items()} for one in (base, tuned)]
        if shapes[0] != shapes[1] or base.grid != tuned.grid:
            raise InputError("the tuned model must have the base's architecture, grid and top")
        if head is None and tuned.kind != "clip":
            raise InputError("give the head: one row of weights for each class")
        rows = torch.as_tensor(tuned.text_head(classes) if head is None else head).detach().float()
        width = (
            getattr(tuned.network.config, "projection_dim", 0) or tuned.network.config.hidden_size
        )
        if rows.shape != (len(classes), width) or not rows.isfinite().all():
            raise InputError(f"the head must be finite, with shape ({len(classes)}, {width})")
        rows = torch.nn.functional.normalize(rows, dim=-1).to(tuned.device)
        return cls(tuned, tuned.weights, classes, rows, base.fingerprint)

    def indices(self, labels: Sequence[str]) -> Tensor:
        labels = class_names(labels)
        known = {name: index for index, name in enumerate(self.classes)}
        if unknown := set(labels) - known.keys():
            raise InputError(f"the classifier has no class {min(unknown)!r}")
        return torch.tensor([known[label] for label in labels], device=self.head.device)

    def similarities(self, states: Tensor) -> Tensor:
        """Return (images, tokens, classes): the class token's row predicts, the others explain."""
        return self.backbone.upper(states, self.weights) @ self.head.T

    def predict_and_explain(
        self, images: Sequence[Image.Image], classes: Sequence[str] | None = None
    ) -> Explained:
        """Explain each image's predicted class, or the one named for it in `classes`."""
        return self.from_states(self.backbone.states(images), len(images), classes)

    @torch.no_grad()
    def from_states(self, states: States, count: int, classes: Sequence[str] | None) -> Explained:
        """The same, on the result of `backbone.states`, which several classifiers can share."""
        if classes is not None and len(classes) != count:
            raise InputError("name one class for each image")
        wanted = None if classes is None else self.indices(classes)
        chances, maps = [], []
        for rows in self.backbone.batches(count):
            scores = self.similarities(states(rows))
            chances.append((scores[:, 0] / TEMPERATURE).softmax(-1))
            chosen = scores[:, 0].argmax(-1) if wanted is None else wanted[list(rows)]
            maps.append(scores[range(len(rows)), 1:, chosen])
        probabilities, grid = torch.cat(chances).cpu().numpy(), self.backbone.grid
        labels = [self.classes[index] for index in probabilities.argmax(1)]
        return Explained(labels, probabilities, torch.cat(maps).view(-1, grid, grid).cpu().numpy())

    @torch.no_grad()
    def masked_probability(self, image: Image.Image, label: str, kept: Any) -> NDArray[np.float32]:
        """Return P(label) for each row of kept patches, with the rest in the mean colour.

        The whole encoder runs again, since later states have already seen the hidden patches.
        """
        base, index = self.backbone, self.indices([label])[0]
        pixels = base.pixels([image])
        shown = torch.tensor(np.array(kept)).to(pixels).view(-1, 1, base.grid, base.grid)
        chances = []
        for rows in base.batches(len(shown)):
            mask = shown[list(rows)].repeat_interleave(base.patch, 2)
            states = base.lower(pixels * mask.repeat_interleave(base.patch, 3))
            chances.append((self.similarities(states)[:, 0] / TEMPERATURE).softmax(-1)[:, index])
        return torch.cat(chances).cpu().numpy()

    def save(self, path: FilePath) -> None:
        arrays = {key: w.cpu().numpy() for key, w in (self.weights | {"head": self.head}).items()}
        settings = [list(self.classes), self.origin, self.backbone.fingerprint]
        save_arrays(path, _KIND, arrays, settings)

    @classmethod
    def load(cls, path: FilePath, backbone: Backbone) -> "Classifier":
        with saved_arrays(path, _KIND) as (arrays, (classes, origin, fingerprint)):
            if fingerprint != backbone.fingerprint:
                raise InputError(f"{path} was saved with another model, grid or top")
            weights = {key: torch.tensor(a, device=backbone.device) for key, a in arrays.items()}
            head = weights.pop("head")
            return cls(backbone, weights, classes, head, origin)
