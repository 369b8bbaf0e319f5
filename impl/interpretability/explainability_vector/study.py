"""One source, many targets, and every arm of the comparison, each computed when first needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache as memoised
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...digests import derive_seed, digest
from ...errors import InputError
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from ...threads import one_thread
from .backbone import Backbone
from .classifier import Classifier, Explained, States
from .examples import Examples
from .metrics import centre_prior, deletion_auc, iou_at_k, standardised_rmse
from .shapley import shap_maps
from .training import Recipe, fit_classifier
from .vector import (
    Vector,
    apply_vector,
    choose_strength,
    fit_explainability_vector,
    transfer_features,
)


@dataclass(frozen=True, eq=False)
class Task:
    """Images to train on and to test on, with an id for each of the latter."""

    train: Examples
    test: Examples
    ids: Sequence[str]

    @cached_property
    def fingerprint(self) -> str:
        return digest(
            [
                [part.labels, [digest(i.size, i.convert("RGB").tobytes()) for i in part.images]]
                + [digest(np.asarray(one)) for one in (() if part.maps is None else part.maps)]
                for part in (self.train, self.test)
            ]
        )


class Study:
    """Scores by test id. `held_out` holds further source classes, which choose the strength.

    The arms are prediction_only, transfer, prediction_vector (the source's own task vector),
    source_vector (at full strength), supervised (the ceiling),
    and the placebos shuffled_maps, random and huge_random. Examples
    without maps get those of Kernel SHAP on their prediction-only model, at `reference_samples`.
    """

    def __init__(
        self,
        base: Backbone,
        source: Task,
        held_out: Task,
        targets: Mapping[str, Task],
        recipe: Recipe,
        *,
        reference_samples: int = 2048,
        seed: int = 0,
        cache: Cache | None = None,
    ) -> None:
        self.base, self.source, self.held_out, self.targets = base, source, held_out, targets
        self._recipe, self._samples, self._cache = recipe, reference_samples, cache or Cache(None)
        self._seed = seed
        # Per study, so that the models are freed with it.
        self._states = lru_cache(None if base.grid <= 8 else 2)(self._encode)
        self._plain, self._vector = memoised(self._fit_plain), memoised(self._fit_vector)
        self._mapped = memoised(self._with_maps)

    def scores(self, arm: str) -> dict[str, dict[str, float]]:
        """Return iou, rmse, correct, centre_iou, and other_class_iou for a wrong class's map."""
        return self._by_id(self._scores(arm, task) for task in self.targets.values())

    def source_scores(self, arm: str) -> dict[str, dict[str, float]]:
        return self._by_id([self._scores(arm, self.source)])

    def strength(self) -> float:
        return float(
            self._kept(lambda: {"value": self._vector(None).strength}, "strength")["value"]
        )

    def beside_shap(self, count: int, samples: int) -> dict[str, dict[str, float]]:
        """On `count` images of each target: SHAP's IoU, and each method's deletion AUC."""

        def measure(task: Task) -> Arrays:
            some, plain = self._mapped(task, task.test).first(count), self._plain(task)
            seed = derive_seed(self._seed, "rival")
            models = {
                "shap": plain,
                "prediction_only": plain,
                "transfer": self._model("transfer", task),
            }
            maps: Arrays = {"shap": shap_maps(plain, some, samples, seed=seed)}
            maps |= {a: self._explain(models[a], task).maps[:count] for a in models if a != "shap"}
            found = {"shap_iou": iou_at_k(maps["shap"], some.patch_maps(self.base.grid))}
            for arm, model in models.items():
                cases = zip(some.images, some.labels, maps[arm], strict=True)
                found[f"{arm}_deletion"] = np.array([deletion_auc(model, *case) for case in cases])
            return found

        def kept(task: Task) -> Arrays:
            return self._kept(lambda: measure(task), "shap", task.fingerprint, count, samples)

        return self._by_id((task, kept(task)) for task in self.targets.values())

    def transfers(self, parts: int) -> Arrays:
        """Return features (targets, sources, 3) and gains (targets, sources).

        The sources are the whole one, and each of `parts` shares of its classes.
        """

        def measure() -> Arrays:
            vectors = [self._vector(None), *(self._vector((i, parts)) for i in range(parts))]
            features, gains = [], []
            for task in self.targets.values():
                plain, images = self._plain(task), task.test.images
                before = self._scores("prediction_only", task)[1]["iou"].mean()
                states = self._states(task.test)
                features.append(
                    [transfer_features(self.base, plain, v, images, states) for v in vectors]
                )
                maps = [self._explain(apply_vector(plain, v), task).maps for v in vectors]
                references = self._mapped(task, task.test).patch_maps(self.base.grid)
                gains.append([iou_at_k(one, references).mean() - before for one in maps])
            return {"features": np.array(features), "gains": np.array(gains)}

        return self._kept(
            measure, "transfers", parts, [t.fingerprint for t in self.targets.values()]
        )

    def _scores(self, arm: str, task: Task) -> tuple[Task, Arrays]:
        def measure() -> Arrays:
            model, labels = self._model(arm, task), task.test.labels
            references = self._mapped(task, task.test).patch_maps(self.base.grid)
            seen = self._explain(model, task)
            centre = np.broadcast_to(centre_prior(self.base.grid), references.shape)
            found = {
                "iou": iou_at_k(seen.maps, references),
                "rmse": standardised_rmse(seen.maps, references),
                "correct": np.array(seen.labels) == labels,
                "centre_iou": iou_at_k(centre, references),
                "maps": seen.maps,
            }
            if arm == "transfer":
                others = [model.classes[index - 1] for index in model.indices(labels).tolist()]
                found["other_class_iou"] = iou_at_k(
                    self._explain(model, task, others).maps, references
                )
            return found

        return task, self._kept(measure, arm, task.fingerprint)

    def maps(self, arm: str, target: str) -> Any:
        return self._scores(arm, self.targets[target])[1]["maps"]

    def _explain(self, model: Classifier, task: Task, classes: Sequence[str] = ()) -> Explained:
        return model.from_states(
            self._states(task.test), len(task.ids), classes or task.test.labels
        )

    def _model(self, arm: str, task: Task) -> Classifier:
        if arm == "supervised":
            examples, states = self._mapped(task, task.train), self._states(task.train)
            return fit_classifier(
                self.base, examples, self._recipe, explain=True, states=states, seed=self._seed
            )
        plain = self._plain(task)
        if arm == "prediction_only":
            return plain
        if arm == "source_vector":
            return apply_vector(plain, self._vector(None), 1)
        return apply_vector(plain, self._vector(None if arm == "transfer" else arm))

    def _fit_vector(self, which: str | tuple[int, int] | None) -> Vector:
        source, seed = self.source, derive_seed(self._seed, "placebo")
        if isinstance(which, tuple):
            classes = sorted(set(source.train.labels))[which[0] :: which[1]]
            rows = [row for row, label in enumerate(source.train.labels) if label in classes]
            source = replace(source, train=self._mapped(source, source.train).only(rows))
        if not isinstance(which, str):
            vector = self._learnt_from(source)
            held_out = self._mapped(self.held_out, self.held_out.test)
            return choose_strength(vector, self._plain(self.held_out), held_out)
        if which == "huge_random":
            return Vector(self.base.weights, self.base.fingerprint, 10).randomised(seed)
        if which == "random":
            return self._vector(None).randomised(seed)
        if which == "prediction_vector":
            vector = Vector.between(self.base.weights, self._plain(source))
        elif which == "shuffled_maps":
            vector = self._learnt_from(source, shuffle=np.random.default_rng(seed))
        else:
            raise InputError(f"there is no arm {which!r}")
        return replace(vector, strength=self.strength())

    def _fit_plain(self, task: Task) -> Classifier:
        states = self._states(task.train)
        return fit_classifier(
            self.base, task.train.without_maps(), self._recipe, states=states, seed=self._seed
        )

    def _learnt_from(self, task: Task, shuffle: np.random.Generator | None = None) -> Vector:
        maps = self._mapped(task, task.train).patch_maps(self.base.grid)
        if shuffle is not None:
            maps = shuffle.permuted(maps.reshape(len(maps), -1), axis=1).reshape(maps.shape)
        examples, states = replace(task.train, maps=maps), self._states(task.train)
        return fit_explainability_vector(
            self.base,
            examples,
            self._recipe,
            plain=self._plain(task),
            states=states,
            seed=self._seed,
        )

    def _with_maps(self, task: Task, part: Examples) -> Examples:
        if part.maps is not None:
            return part
        seed = derive_seed(self._seed, "reference")
        return replace(part, maps=shap_maps(self._plain(task), part, self._samples, seed=seed))

    def _encode(self, examples: Examples) -> States:
        return self.base.states(examples.images)

    def _kept(self, measure: Callable[[], Mapping[str, Any]], *inputs: object) -> Arrays:
        shared = [part.fingerprint for part in (self.base, self.source, self.held_out)]
        settings = self._recipe, self._samples, self._seed
        with one_thread():
            return artefact(self._cache, measure, shared, settings, *inputs)

    @staticmethod
    def _by_id(results: Any) -> dict[str, dict[str, float]]:
        merged: dict[str, dict[str, float]] = {}
        for task, arrays in results:
            for name in arrays.keys() - {"maps"}:
                pairs = zip(task.ids, arrays[name].tolist(), strict=False)
                merged.setdefault(name, {}).update(pairs)
        return merged
