"""How near an unlearned model is to one that never saw the forgotten data. All in points."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.svm import SVC
from torch import nn

from ...checks import as_floats, check_whole
from ...errors import InputError
from .objective import class_numbers, placed

if TYPE_CHECKING:
    from ...training import Example, Tuner

Scores = dict[str, float]


def evaluate(
    model: nn.Module,
    forget: Iterable[Any],
    retain: Iterable[Any],
    test: Iterable[Any],
    *,
    attack_size: int = 2000,
) -> Scores:
    """Return a classifier's three accuracies and its membership efficacy, as the paper does.

    Each set is batches of (inputs, labels), or of the model's keywords with `labels` among them.
    Leave a forgotten class out of `test`.
    """
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        sets = {"forget": forget, "retain": retain, "test": test}
        found = {name: _predictions(model, batches, name) for name, batches in sets.items()}
    finally:
        for module, mode in modes.items():
            module.training = mode
    scores = {name: 100 * float(right.mean()) for name, (right, _) in found.items()}
    chances = [chance for _, chance in found.values()]
    return scores | {"membership": membership_efficacy(*chances, size=attack_size)}


def membership_efficacy(
    forget: ArrayLike, retain: ArrayLike, test: ArrayLike, *, size: int = 2000
) -> float:
    """Return the share of forgotten items that an attacker takes for unseen ones.

    The arguments are true-class probabilities. The attacker is the paper's support vector
    classifier, fitted on equally many retain and test items: a fixed draw of `size` at most.
    """
    check_whole(size=size)
    asked, members, others = sets = [as_floats("probabilities", p) for p in (forget, retain, test)]
    if not all(s.ndim == 1 and len(s) and ((s >= 0) & (s <= 1)).all() for s in sets):
        raise InputError("the attack needs three flat lists of probabilities")
    count, rng = min(size, len(members), len(others)), np.random.default_rng(0)
    known = np.concatenate([rng.permutation(part)[:count] for part in (members, others)])
    attacker = SVC(C=3, gamma="auto", random_state=0).fit(known[:, None], np.repeat([0, 1], count))
    return 100 * float(attacker.predict(asked[:, None]).mean())


def answer_probability(tuner: "Tuner", examples: Sequence["Example"]) -> float:
    """Return the mean over answers of their probability per token, as TOFU measures it."""
    if not examples:
        raise InputError("there are no answers to score")
    with torch.no_grad():
        parts = (tuner.token_logprobs(examples[at : at + 16]) for at in range(0, len(examples), 16))
        return 100 * float(np.mean([float(each.mean().exp()) for part in parts for each in part]))


def gap(scores: Mapping[str, float], retrained: Mapping[str, float]) -> float:
    """Return the mean absolute difference from the retrained model's scores (reconstructed).

    Forgetting more than retraining does counts as much as forgetting less.
    """
    if not scores or scores.keys() != retrained.keys():
        raise InputError("both models need the same measures, and at least one")
    mean = float(np.mean([abs(scores[name] - retrained[name]) for name in scores]))
    if not np.isfinite(mean):
        raise InputError("the measures must be finite")
    return mean


@torch.no_grad()
def _predictions(
    model: nn.Module, batches: Iterable[Any], name: str
) -> tuple[NDArray[Any], NDArray[Any]]:
    device, right, chances = next(model.parameters()).device, [], []
    for batch in batches:
        if isinstance(batch, Mapping) and "labels" in batch:
            inputs = {key: placed(value, device) for key, value in batch.items() if key != "labels"}
            output, labels = model(**inputs), batch["labels"]
        elif isinstance(batch, tuple | list) and len(batch) == 2:
            output, labels = model(placed(batch[0], device)), batch[1]
        else:
            raise InputError(
                f"{name}: expected batches of (inputs, labels), or keywords with labels"
            )
        logits = getattr(output, "logits", output).float().cpu()
        wanted = class_numbers(labels).cpu()
        if logits.ndim != 2 or wanted.shape != logits.shape[:1]:
            raise InputError(f"{name}: expected a row of logits and one label for each item")
        if ((wanted < 0) | (wanted >= logits.shape[1])).any() or not logits.isfinite().all():
            raise InputError(f"{name}: a label is not one of the classes, or a logit is not finite")
        right.append(logits.argmax(1) == wanted)
        chances.append(logits.softmax(1).gather(1, wanted[:, None])[:, 0])
    if not sum(map(len, right)):
        raise InputError(f"the {name} set is empty")
    return torch.cat(right).numpy(), torch.cat(chances).numpy()
