"""Distributional value profiles: how groups express values, and how context moves that.

Example:
    >>> said = [("calm", 1)] * 30 + [("crisis", 0)] * 15 + [("crisis", 2)] * 15
    >>> profile = Profile(
    ...     Expression("thrift", "town", str(number), mode, context={"times": times})
    ...     for number, (times, mode) in enumerate(said)
    ... )
    >>> shift = profile.shift("thrift", "times")["calm", "crisis"]
    >>> round(shift.modes.mean, 1), round(abs(shift.modes.mean_change), 1)
    (0.6, 0.0)
"""

from .annotation import annotate_by_embedding, annotate_by_text, build_profile
from .contrasts import COMPONENTS, Contrast, context_contrast, group_contrast
from .predictor import Cell, Predictor, cells_of, prediction_baselines, prediction_errors
from .profile import UNLABELLED, Expression, Profile, Shift
from .replies import Annotation
from .steering import Steerer, compare_steering, steer
from .transport import RELATION_TYPES, ModeShift, kl, ordinal_w1, posterior_shift, relation_w1
from .values import Value, intensities, templated_value

__all__ = [
    "COMPONENTS",
    "RELATION_TYPES",
    "UNLABELLED",
    "Annotation",
    "Cell",
    "Contrast",
    "Expression",
    "ModeShift",
    "Predictor",
    "Profile",
    "Shift",
    "Steerer",
    "Value",
    "annotate_by_embedding",
    "annotate_by_text",
    "build_profile",
    "cells_of",
    "compare_steering",
    "context_contrast",
    "group_contrast",
    "intensities",
    "kl",
    "ordinal_w1",
    "posterior_shift",
    "prediction_baselines",
    "prediction_errors",
    "relation_w1",
    "steer",
    "templated_value",
]
