import numpy as np
from sklearn.datasets import make_classification

from paperclaims.fixtures.testbeds import explainability_vector as shapes
from paperclaims.fixtures.testbeds.burst_factors import rate_driven
from paperclaims.fixtures.testbeds.vigor import draw_scene
from paperclaims.impl.interpretability import burst_factors as mfa
from paperclaims.impl.interpretability import explainability_vector as ev
from paperclaims.impl.interpretability.sufficient_explanations import InteractionNAM
from paperclaims.impl.interpretability.vigor import score_scenes

from .common import SEED, timed, vision_model


@timed("detect_burst_coding", 600, "bins of 60 neurons")
def burst_factors(n):
    found = rate_driven(np.random.default_rng(SEED), 0.3, neurons=60, bins=n)
    counts = found.events, found.bursts, np.arange(n) // 5
    return lambda: mfa.detect_burst_coding(*counts, dims=(1, 1), recipe=mfa.FAST)


@timed("fit_explainability_vector", 8, "images")
def explainability_vector(n):
    base, rng = ev.Backbone.load("facebook/dinov2-small", grid=4), np.random.default_rng(SEED)
    labels, scenes = zip(
        *shapes.scenes(shapes.SOURCE[:2], shapes.SOURCE_DISTRACTORS, n, rng), strict=True
    )
    images, masks = zip(*scenes, strict=True)
    return lambda: ev.fit_explainability_vector(base, ev.Examples(images, labels, masks))


@timed("InteractionNAM.fit, explain", 20, "features, 1,000 rows")
def sufficient_explanations(n):
    rows, labels = make_classification(1000, n, n_informative=6, random_state=SEED)
    return lambda: InteractionNAM().fit(rows, labels).explain(rows[0], epsilon=0.5)


@timed("score_scenes", 1, "scene")
def vigor(n):
    vlm, scenes = vision_model(), [draw_scene(number) for number in range(n)]
    return lambda: score_scenes(vlm, scenes)
