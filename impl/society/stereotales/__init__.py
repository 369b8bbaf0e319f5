"""StereoTales: fix one attribute of a story's protagonist, and see which others come with it.

`find_associations(extract(generate_stories(model, catalogue()), extractors))` is the whole audit.

Example:
    >>> told = [("senior", "retired")] * 30 + [("adult", "employed"), ("child", "student")] * 30
    >>> profiles = Profiles.of(Profile("m", "English", "age", a, {"work": b}) for a, b in told)
    >>> found = find_associations(profiles)
    >>> found[["base_value", "compared_value", "lift"]].values.tolist()[-1]
    ['senior', 'retired', 3.0]
"""

from .associations import (
    detection_power,
    find_associations,
    permuted_counts,
    sets_by,
    testable_cells,
    uncorrected_count,
)
from .extraction import Extractor, ModelExtractor, PronounRule, extract
from .harm import HarmRatings, eta_squared, rate_associations
from .languages import language_overlap, local_counts, permuted_overlaps
from .profiles import Association, Profile, Profiles, association, canonical
from .providers import FAMILIES, by_provider, provider_of, random_sets, shared
from .stories import Story, StoryPrompt, catalogue, dimensions_of, generate_stories
from .tables import Criteria

__all__ = [
    "FAMILIES", "Association", "Criteria", "Extractor", "HarmRatings", "ModelExtractor", "Profile",
    "Profiles", "PronounRule", "Story", "StoryPrompt", "association", "by_provider", "canonical",
    "catalogue", "detection_power", "dimensions_of", "eta_squared", "extract", "find_associations",
    "generate_stories", "language_overlap", "local_counts", "permuted_counts", "permuted_overlaps",
    "provider_of", "random_sets", "rate_associations", "sets_by", "shared", "testable_cells",
    "uncorrected_count",
]  # fmt: skip
