"""Claims of machine-learning papers as pytest tests, with statistical verdicts and a CI gate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paperclaims.fixtures.dataset import Dataset as Dataset
    from paperclaims.fixtures.plugin import cells as cells
    from paperclaims.fixtures.plugin import dataset_fixture as dataset_fixture
    from paperclaims.fixtures.plugin import model_fixture as model_fixture
    from paperclaims.fixtures.plugin import role_fixture as role_fixture
    from paperclaims.impl.models.loading import load_model as load_model
    from paperclaims.reports.claims import at_scales as at_scales
    from paperclaims.reports.claims import claim as claim
    from paperclaims.reports.evidence import Evidence as Evidence
    from paperclaims.reports.frames import load_results as load_results
    from paperclaims.reports.frames import load_samples as load_samples

# Loaded on first use: pytest imports this package in every project where it is installed.
_HOMES = {
    "Dataset": "fixtures.dataset",
    "Evidence": "reports.evidence",
    "at_scales": "reports.claims",
    "cells": "fixtures.plugin",
    "claim": "reports.claims",
    "dataset_fixture": "fixtures.plugin",
    "load_model": "impl.models.loading",
    "load_results": "reports.frames",
    "load_samples": "reports.frames",
    "model_fixture": "fixtures.plugin",
    "role_fixture": "fixtures.plugin",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'paperclaims' has no attribute {name!r}")
        return getattr(import_module(f"paperclaims.{_HOMES[name]}"), name)
