"""Teach a vision transformer to explain itself by adding a vector learnt on another task.

The vector is the paper's. The head, the losses and every setting are reconstructed.

>>> import numpy as np
>>> from PIL import Image
>>> from transformers import ViTConfig, ViTModel
>>> sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=1, num_hidden_layers=2)
>>> base = Backbone(ViTModel(ViTConfig(image_size=16, patch_size=4, **sizes)))
>>> images = [Image.new("RGB", (16, 16), name) for name in ("red", "blue", "white", "black")]
>>> source = Examples(images[:2], ["red", "blue"], maps=[np.eye(4), np.eye(4)[::-1]])
>>> vector = fit_explainability_vector(base, source)
>>> classifier = fit_classifier(base, Examples(images[2:], ["white", "black"]))
>>> apply_vector(classifier, vector).predict_and_explain(images).maps.shape
(4, 4, 4)
"""

from .backbone import Backbone
from .classifier import Classifier, Explained
from .examples import Examples
from .metrics import deletion_auc, iou_at_k, standardised_rmse
from .predictor import GainPredictor, held_out_predictions, permuted_correlations
from .shapley import kernel_shap, shap_maps
from .study import Study, Task
from .training import Recipe, fit_classifier
from .vector import (
    Vector,
    apply_vector,
    choose_strength,
    fit_explainability_vector,
    transfer_features,
)

__all__ = [
    "Backbone",
    "Classifier",
    "Examples",
    "Explained",
    "GainPredictor",
    "Recipe",
    "Study",
    "Task",
    "Vector",
    "apply_vector",
    "choose_strength",
    "deletion_auc",
    "fit_classifier",
    "fit_explainability_vector",
    "held_out_predictions",
    "iou_at_k",
    "kernel_shap",
    "permuted_correlations",
    "shap_maps",
    "standardised_rmse",
    "transfer_features",
]
