"""VIGOR: does a vision-language model attend to the pixels of the concepts that it mentions?

Example:
    >>> import numpy as np
    >>> left = np.zeros((32, 32), bool)
    >>> left[:, :16] = True
    >>> heat = upsampled(np.array([[0.4, 0.1], [0.4, 0.1]]), left.shape)
    >>> average_precision(heat, left), pointing(heat, left)
    (1.0, 1.0)
    >>> mentions("A red box, covered.", "Red")
    [(2, 5)]
"""

from .annotation import Annotation, Proposer, Verdict, Verifier, annotate, verify
from .annotators import AttentionProposer, ModelNamer, ModelVerifier
from .attention import EvidenceMaps, evidence_maps
from .benchmark import Rationale, Rationales, level_range, score_rationales, score_scenes
from .coco_file import read_scenes, write_scenes
from .masks import Mask
from .metrics import average_precision, iou, pointing, pooled, upsampled
from .overlays import gallery, overlay
from .scenes import Concept, Scene, mentions

__all__ = [
    "Annotation",
    "AttentionProposer",
    "Concept",
    "EvidenceMaps",
    "Mask",
    "ModelNamer",
    "ModelVerifier",
    "Proposer",
    "Rationale",
    "Rationales",
    "Scene",
    "Verdict",
    "Verifier",
    "annotate",
    "average_precision",
    "evidence_maps",
    "gallery",
    "iou",
    "level_range",
    "mentions",
    "overlay",
    "pointing",
    "pooled",
    "read_scenes",
    "score_rationales",
    "score_scenes",
    "upsampled",
    "verify",
    "write_scenes",
]
